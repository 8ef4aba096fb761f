"""The score command, and sweeps and comparisons of scores and samples."""

import json
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import nnabla_gan
from nnabla_core.scores import Scorer
from nnabla_lab.main import main
from tests.nnabla_core.scores.seeded import write_vgg

PIXELS = np.random.default_rng(0).integers(256, size=(20, 36, 40, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    network = write_vgg(tmp_path_factory.mktemp("vgg"))
    return [f"features={network}", "feature_size=32", "engine=nnabla"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"dir": tmp_path_factory.mktemp("gan") / "run", "steps": 1, "engine": "nnabla"}
    return nnabla_gan.train("stylegan2/tiny", {"run": settings, "data.limit": 64}).folder


@pytest.fixture
def score(tmp_path, monkeypatch, keys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path / "cache"))
    np.savez("real.npz", PIXELS)
    np.savez("dark.npz", PIXELS[:12] // 2)

    def scored(*arguments):
        assert main(["score", *map(str, arguments), *keys, "out=scores.json"]) == 0
        return json.loads((tmp_path / "scores.json").read_text())

    return scored


def test_a_folder_is_at_no_distance_from_its_array_at_their_own_size(score, tmp_path):
    (tmp_path / "pictures").mkdir()
    for index, picture in enumerate(PIXELS):
        Image.fromarray(picture).save(tmp_path / "pictures" / f"{index}.png")
    same = score("pictures", "real.npz")["scores"]
    dark = score("dark.npz", "real.npz")["scores"]
    assert abs(same["frechet"]) < 1e-6 * dark["frechet"] and same["recall"] == 1
    assert score("dark.npz", "real.npz", "data.size=[36,40]")["scores"] == dark
    assert score("dark.npz", "real.npz", "data.size=32")["scores"] != dark


@pytest.mark.parametrize(
    ("count", "expected"), [([], (12, 20, False)), ([11], (11, 11, False)), ([10], (10, 10, True))]
)
def test_all_that_is_asked_for_is_used_and_a_floor_needs_spare_pictures(score, count, expected):
    record = score("dark.npz", "real.npz", *(f"count={n}" for n in count))
    assert (record["generated_count"], record["real_count"], bool(record["floor"])) == expected


def test_real_features_are_cached_until_the_pictures_change_or_the_file_is_cut(score, tmp_path):
    def extracted():
        spy = mock.patch.object(Scorer, "_write_features", autospec=True, side_effect=write)
        with spy as calls:
            record = score("dark.npz", "real.npz")
        return sum(call.args[2] for call in calls.call_args_list), record

    write = Scorer._write_features
    count, first = extracted()
    assert count == 32 and extracted() == (12, first)
    (cached,) = (tmp_path / "cache" / "features").iterdir()
    cached.write_bytes(cached.read_bytes()[:-4])
    assert extracted() == (32, first)
    np.savez("real.npz", 255 - PIXELS)
    assert extracted()[1]["scores"] != first["scores"]


def test_a_run_is_sampled_as_generated_and_is_its_training_pictures_as_real(score, run):
    record = score(run, run, "count=8", "paths=0")
    checkpoint = run / "checkpoints" / "step-00000001.h5"
    assert (record["model"], record["checkpoint"], record["step"]) == (str(run), str(checkpoint), 1)
    assert score(checkpoint, run, "count=8", "paths=0") == record
    baseline = score("dark.npz", run, "count=8", "data.size=8")
    assert (baseline["data"], baseline["floor"]) == (record["data"], record["floor"])
    assert score(run, "real.npz", "count=24", "paths=0")["generated_count"] == 24


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("dark.npz", "is missing"),
        ("nothing real.npz", "nothing does not exist"),
        ("dark.npz real.npz count=13", "has 12 pictures"),
        ("dark.npz real.npz data.path=x", "Leave out data.path"),
        ("dark.npz real.npz out=dark.npz KEYS", "Cannot write"),
    ],
)
def test_bad_input_gets_one_message(score, keys, arguments, said, capsys):
    assert main(["score", *arguments.replace("KEYS", " ".join(keys)).split()]) == 2
    assert said in capsys.readouterr().err


def test_sweeps_of_evaluate_and_sample_share_one_page(score, run, keys, tmp_path):
    swept = ["psi=0.5,1", "out=results"]
    assert main(["sweep", "gan", "evaluate", str(run), *swept, *keys, "count=8", "paths=0"]) == 0
    assert main(["sweep", "gan", "sample", str(run), *swept, "engine=nnabla", "count=4"]) == 0
    (path,) = (tmp_path / "results").glob("psi-0.5-????????.json")
    assert json.loads(path.read_text()) == score(run, run, "psi=0.5", "count=8", "paths=0")
    assert main(["compare", "results"]) == 0
    page = (tmp_path / "compare.html").read_text()
    assert "Against psi" in page and 'alt="psi=0.5"' in page and 'alt="psi=1"' in page
    assert "not comparable" not in page
    assert main(["compare", "results", str(run)]) == 2
    assert main(["sweep", "gan", "sample", str(run), "psi=1,x", "out=never"]) == 2
    assert not (tmp_path / "never").exists()


def test_a_comparison_of_runs_shows_their_samples(run, tmp_path):
    assert main(["compare", str(run), f"out={tmp_path}/runs.html"]) == 0
    assert 'alt="Group 1: run, step 1"' in (tmp_path / "runs.html").read_text()
