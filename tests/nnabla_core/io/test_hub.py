import json
import struct

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from nnabla_core import UserError
from nnabla_core.io.hub import (
    HubUnreachable,
    ModelUnavailable,
    find_model_file,
    is_hub_name,
    model_file,
    pinned,
    read_json,
    read_safetensors,
)
from tests.hub import NEW, OLD, mock_hub, needs_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with mock_hub(monkeypatch, tmp_path) as hub:
        hub.commits = {OLD: {"a": b"old a", "b": b"old b"}, NEW: {"a": b"new a", "b": b"new b"}}
        yield hub


def test_paths_are_not_taken_for_names(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    assert is_hub_name("google/ddpm-cifar10-32") and is_hub_name("me/model@refs/pr/1")
    for path in ("runs/mistyped", "./a", "../a", "/a/b", "a/b/c", "~/a", "a", tmp_path / "a"):
        assert not is_hub_name(path), path
    with pytest.raises(UserError, match="runs/mistyped is neither a folder nor"):
        model_file("runs/mistyped", "a.json")
    assert not hub.requests


def test_the_first_file_that_a_folder_has_is_found(tmp_path):
    for name in ("b.json", "c.json"):
        (tmp_path / name).touch()
    assert model_file(tmp_path, "a.json", "b.json", "c.json") == tmp_path / "b.json"
    with pytest.raises(UserError, match=r"has no x\.json or y\.json"):
        model_file(tmp_path, "x.json", "y.json")


@pytest.mark.parametrize("is_mirror", [False, True])
def test_the_first_file_that_the_hub_has_is_downloaded(hub, is_mirror):
    hub.is_mirror = is_mirror
    assert model_file("me/model", "x", "b", "a").read_text() == "old b"
    assert find_model_file("me/model", "x") is None
    with pytest.raises(ModelUnavailable, match=r"has no x or y .*404"):
        model_file("me/model", "x", "y")


def test_a_model_is_refreshed_and_a_pinned_one_stays_whole(hub):
    model = pinned("me/model", "a")
    assert model == f"me/model@{OLD}"
    hub.branches["main"] = NEW
    assert model_file("me/model", "a").read_text() == "new a"
    assert [model_file(model, name).read_text() for name in "ab"] == ["old a", "old b"]


def test_a_revision_is_taken(hub):
    hub.branches["v2"] = NEW
    assert model_file("me/model@v2", "a").read_text() == "new a"
    assert pinned("me/model@v2", "a") == f"me/model@{NEW}"
    with pytest.raises(ModelUnavailable, match=r"@v3.*HTTP 404.*revision"):
        model_file("me/model@v3", "a")


def test_what_was_fetched_needs_no_network(hub):
    assert find_model_file(pinned("me/model", "x", "a"), "x") is None
    hub.go_offline()
    model = pinned("me/model", "x", "a")
    assert model_file(model, "x", "a").read_text() == "old a"
    assert find_model_file(model, "x") is None
    with pytest.raises(HubUnreachable):  # it may exist, so it is not called missing
        find_model_file(model, "b")


@pytest.mark.parametrize("status", [401, 403, 418])
def test_an_error_gives_its_status_in_one_line_and_skips_no_test(hub, status):
    hub.status = status
    with pytest.raises(ModelUnavailable, match=f"'me/model'.*HTTP {status}") as caught, needs_hub():
        model_file("me/model", "a", "b")
    assert "\n" not in str(caught.value)
    assert not any(path.endswith("/b") for path in hub.requests)


def test_a_download_that_breaks_off_is_not_an_unreachable_hub(hub, monkeypatch, caplog):
    def download(*_, **__):
        huggingface_hub.logging.get_logger("huggingface_hub.utils").warning("Retrying in 1s")
        raise RuntimeError("peer closed the connection\nmore")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(ModelUnavailable, match=r"peer closed the connection\). Check") as caught:
        model_file("me/model", "a")
    assert not isinstance(caught.value, HubUnreachable) and not caplog.records


def test_an_unreachable_hub_skips_a_test_and_says_why(hub):
    hub.go_offline()
    with pytest.raises(pytest.skip.Exception, match=r"me/model.*[Oo]ffline"), needs_hub():
        model_file("me/model", "a")


def test_floats_become_float32_and_integers_stay(tmp_path):
    values = np.array([[1.5, -2, 0.25]])
    types = {"half": np.float16, "single": np.float32, "double": np.float64, "count": np.int64}
    save_file({name: values.astype(kind) for name, kind in types.items()}, tmp_path / "w")
    read = read_safetensors(tmp_path / "w")
    assert read.pop("count").tolist() == [[1, -2, 0]]
    assert len(read) == 3
    for array in read.values():
        assert array.dtype == np.float32
        assert array.tolist() == values.tolist()


def test_bfloat16_is_read(tmp_path):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    content = struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3FC0, 0xC000)
    (tmp_path / "w").write_bytes(content)
    assert read_safetensors(tmp_path / "w")["w"].tolist() == [1.5, -2.0]


def test_damaged_files_are_refused_by_name(tmp_path):
    path = tmp_path / "cut"
    save_file({"w": np.zeros(100, np.float32)}, path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match="cut is damaged"):
        read_safetensors(path)
    with pytest.raises(UserError, match="cut is not valid JSON"):
        read_json(path)
    path.write_text("[1]")
    with pytest.raises(UserError, match="must hold a JSON object"):
        read_json(path)
