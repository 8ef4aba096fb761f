import json
import struct
from types import SimpleNamespace

import huggingface_hub
import huggingface_hub.errors
import numpy as np
import pytest
from safetensors.numpy import save_file

from nnabla_core import UserError
from nnabla_core.io.hub import (
    ModelUnavailable,
    is_hub_name,
    model_file,
    read_json,
    read_safetensors,
)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the Hub, whose only file is b.json of owner/name. Yields the requests."""
    requests = []

    def download(model, name):
        requests.append((model, name))
        if model != "owner/name":
            raise FileNotFoundError("404: not found\nand many more lines")
        if name != "b.json":
            raise huggingface_hub.errors.EntryNotFoundError("404")
        return str(tmp_path / name)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda model, name: None)
    return requests


def test_paths_are_not_taken_for_names(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    assert is_hub_name("google/ddpm-cifar10-32")
    for path in ("runs/mistyped", "./a", "../a", "/a/b", "a/b/c", "~/a", "a", tmp_path / "a"):
        assert not is_hub_name(path), path
    with pytest.raises(UserError, match="runs/mistyped is neither a folder nor"):
        model_file("runs/mistyped", "a.json")
    assert not hub


def test_the_first_file_that_a_folder_has_is_found(tmp_path):
    for name in ("b.json", "c.json"):
        (tmp_path / name).touch()
    assert model_file(tmp_path, "a.json", "b.json", "c.json") == tmp_path / "b.json"
    with pytest.raises(UserError, match=r"has no x\.json or y\.json"):
        model_file(tmp_path, "x.json", "y.json")


def test_the_first_file_that_the_hub_has_is_downloaded(hub, tmp_path):
    assert model_file("owner/name", "a.json", "b.json", "c.json") == tmp_path / "b.json"
    assert [name for _, name in hub] == ["a.json", "b.json"]


def test_a_cached_file_needs_no_network(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, name: f"/c/{name}")
    assert model_file("owner/name", "a.json").as_posix() == "/c/a.json"
    assert not hub


def test_a_failed_download_is_one_line_with_the_name_and_the_cause(hub):
    with pytest.raises(ModelUnavailable, match=r"'owner/other'.*a\.json.*404") as caught:
        model_file("owner/other", "a.json")
    assert "\n" not in str(caught.value)


def test_a_model_without_any_of_the_files_is_told_from_a_failure(hub):
    with pytest.raises(ModelUnavailable, match=r"has no a\.json or c\.json"):
        model_file("owner/name", "a.json", "c.json")


class TransportError(Exception):
    """Like those of httpx, which are no OSError."""


@pytest.mark.parametrize(
    "kind", [TransportError, RuntimeError, huggingface_hub.errors.LocalEntryNotFoundError]
)
def test_a_network_error_is_one_message_and_no_other_file_is_taken(hub, monkeypatch, caplog, kind):
    def download(model, name):
        hub.append(name)
        huggingface_hub.logging.get_logger("huggingface_hub.utils").warning("Retrying in 1s")
        raise kind("peer closed the connection\nmore")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(ModelUnavailable, match=r"peer closed the connection\). Check"):
        model_file("owner/name", "full.safetensors", "fp16.safetensors")
    assert hub == ["full.safetensors"] and not caplog.records


@pytest.mark.parametrize("status", [404, 503])
def test_a_mirrors_bare_404_means_that_the_file_is_missing(hub, monkeypatch, status):
    def download(model, name):
        if name == "b.json":
            return name
        answer = OSError()
        answer.response = SimpleNamespace(status_code=status)
        raise huggingface_hub.errors.LocalEntryNotFoundError("cannot locate") from answer

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if status == 404:
        assert model_file("owner/name", "a.json", "b.json").name == "b.json"
    else:
        with pytest.raises(ModelUnavailable, match="cannot locate"):
            model_file("owner/name", "a.json", "b.json")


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
