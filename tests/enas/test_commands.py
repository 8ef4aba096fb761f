import json
import shutil

import numpy as np
import onnxruntime
import pytest

import enas
from enas import searching
from enas.architectures import read_architecture
from enas.commands import COMMANDS
from enas.data import open_splits
from nnabla_core import UserError, load_config, open_checkpoint, run_command
from nnabla_core.config.load import preset_names
from tests.support import ROOT, assert_same_run, python

NATIVE = "run.engine=nnabla"


def run(name, *arguments):
    return run_command(name, COMMANDS[name], ["enas/tiny", *map(str, arguments)])


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def numbered_images(path, labels):
    """Each image's pixels hold its number."""
    images = np.broadcast_to(
        np.arange(len(labels), dtype=np.uint8)[:, None, None], (len(labels), 8, 8)
    )
    np.savez(path, images=images, labels=labels)
    return f"data.path={path}"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("enas") / "run"
    assert run("search", NATIVE, f"run.dir={folder}") == 0
    assert run("retrain", NATIVE, f"run.dir={folder}", "baseline.count=2") == 0
    return folder


def test_the_defaults_are_the_default_preset_and_every_preset_loads():
    for model in (enas.SearchConfig, enas.RetrainConfig):
        assert load_config(model, "enas/fashion-macro").changed({"run.dir": None}) == model()
        presets = [load_config(model, name) for name in preset_names() if name.startswith("enas/")]
        assert len(presets) == 5


def test_a_search_leaves_its_architecture_and_never_scores_the_test_images(searched):
    assert read_architecture(searched / "architecture.yaml").search.step == 20
    assert (searched / "architecture.png").stat().st_size > 1000
    assert not any("test" in key for record in records(searched) for key in record)
    assert open_checkpoint(searched).state["controller/baseline"] > 0


def test_retraining_reports_the_baseline_and_keeps_shared_weight_accuracy_apart(searched):
    page = (searched / "retrain" / "report.html").read_text()
    retrained, shared = page.split("Accuracy with shared weights")
    for name in ("", "random-1", "random-2"):
        *earlier, last = records(searched / "retrain" / name)
        assert not any("accuracy/test" in record for record in earlier)
        assert last["step"] == 20 and f"<td>{last['accuracy/test']:.2%}</td></tr>" in retrained
    found = read_architecture(searched / "architecture.yaml")
    assert f"{found.search.shared_weight_accuracy:.2%}" in shared


def test_drop_path_rises_in_the_graph(searched):
    rates = [record["drop_path"] for record in records(searched / "retrain")]
    assert rates == pytest.approx([0.1 * iteration / 20 for iteration in (4, 9, 14, 19)])


def test_the_test_accuracy_counts_every_image_and_the_other_engine_repeats_it(searched):
    config = load_config(enas.RetrainConfig, searched / "retrain" / "config.yaml")
    test = open_splits(config.data, config.split).test
    assert test.size % config.train.batch_size
    classifier = enas.load(searched / "retrain", engine="xla")
    one_by_one = np.concatenate([classifier.predict(test.images[[i]]) for i in range(test.size)])
    assert np.mean(one_by_one == test.labels) == records(searched / "retrain")[-1]["accuracy/test"]


@pytest.mark.parametrize(("engine", "space"), [("xla", "macro"), ("nnabla", "micro")])
def test_an_interrupted_search_resumes_bit_for_bit_in_a_new_process(tmp_path, engine, space):
    size = "model.space.layers=2" if space == "macro" else "model.space.nodes=1"
    keys = f"run.engine={engine}", f"model.space={space}", "run.steps=12", size
    assert run("search", *keys, f"run.dir={tmp_path}/whole") == 0
    assert run("search", *keys, f"run.dir={tmp_path}/cut", "run.steps=7", "run.eval_every=6") == 0
    python(ROOT / "examples/search_enas.py", "enas/tiny", *keys, f"run.dir={tmp_path}/cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    first, second = (
        read_architecture(tmp_path / n / "architecture.yaml") for n in ("whole", "cut")
    )
    assert first == second and first.space == space


def test_the_exported_network_gives_the_logits_of_the_model(searched, tmp_path):
    out = tmp_path / "classifier.onnx"
    assert run_command("export", COMMANDS["export"], [str(searched), f"out={out}"]) == 0
    classifier = enas.load(searched, engine="nnabla")
    session = onnxruntime.InferenceSession(out)
    for count in (1, 7):
        pixels = np.random.default_rng(0).integers(256, size=(count, 1, 8, 8), dtype=np.uint8)
        (logits,) = session.run(["logits"], {"image": np.float32(pixels / 127.5 - 1)})
        np.testing.assert_allclose(logits, classifier.logits(pixels), atol=1e-4)
    classes = session.get_modelmeta().custom_metadata_map["classes"]
    assert json.loads(classes) == list(classifier.classes)


def test_python_takes_a_preset_and_overrides_and_returns_the_classifier(tmp_path):
    keys = {"run": {"engine": "nnabla", "dir": tmp_path}, "run.steps": 2, "data.size": [6, 9]}
    keys.update({"train.shift": 1, "train.cutout": 2})
    search = enas.search("enas/tiny", {**keys, "controller": "random"})
    assert search.folder == tmp_path and search.metrics[-1]["step"] == 2
    assert not any(name.startswith("controller") for name in open_checkpoint(search).state)
    classifier = enas.retrain("enas/tiny", {**keys, "train.optimizer": "adamw"})
    assert classifier.folder == tmp_path / "retrain" and len(classifier.classes) == 10
    assert "accuracy/test" in classifier.metrics[-1]
    assert "<iframe" in classifier._repr_html_()


def test_a_timed_run_is_tested_at_its_end_and_its_rival_gets_as_many_steps(searched, tmp_path):
    keys = NATIVE, f"run.dir={tmp_path}", f"architecture={searched}", "train.schedule_steps=null"
    assert run("retrain", *keys, "run.minutes=0.02", "baseline.count=1") == 0
    found, rival = records(tmp_path)[-1], records(tmp_path / "random-1")[-1]
    assert found["step"] == rival["step"] and "accuracy/test" in found
    assert rival["drop_path"] == pytest.approx(0.1 * (1 - 1 / rival["step"]))


def test_the_schedule_keeps_its_length_when_a_run_goes_on(tmp_path, capsys):
    keys = NATIVE, f"run.dir={tmp_path}", f"architecture={ROOT}/examples/darts_v2.yaml"
    for steps in (2, 3):
        assert run("retrain", *keys, "train.schedule_steps=null", f"run.steps={steps}") == 0
    assert "cosine ends at step 2" in capsys.readouterr().out
    assert open_checkpoint(tmp_path).step == 3


def test_the_splits_are_disjoint_and_each_has_every_class(tmp_path):
    data = numbered_images(tmp_path / "set.npz", np.repeat([3, 5, 7], [3, 40, 17]))
    config = load_config(enas.SearchConfig, "enas/tiny", [data])
    *parts, classes = open_splits(config.data, config.split)
    numbers = [part.images[:][:, 0, 0, 0] for part in parts]
    assert sorted(np.concatenate(numbers)) == list(range(60))
    assert [np.bincount(part.labels).tolist() for part in parts] == [
        [1, 32, 13],
        [1, 4, 2],
        [1, 4, 2],
    ]
    for part, own in zip(parts, numbers):
        assert [classes[label] for label in part.labels] == [
            "357"[int(n > 2) + int(n > 42)] for n in own
        ]


def test_separate_test_images_are_matched_by_class_name(tmp_path):
    data = numbered_images(tmp_path / "set.npz", np.repeat([3, 5, 7], 4))
    numbered_images(tmp_path / "test.npz", np.array([7, 5]))
    config = load_config(
        enas.SearchConfig, "enas/tiny", [data, f"split.test_path={tmp_path}/test.npz"]
    )
    splits = open_splits(config.data, config.split)
    assert splits.test.labels.tolist() == [2, 1] and splits.train.size == 9


def test_a_split_follows_an_earlier_runs_order_of_classes(tmp_path):
    data = numbered_images(tmp_path / "set.npz", np.repeat([2, 10], 20))
    config = load_config(enas.SearchConfig, "enas/tiny", [data])
    test = open_splits(config.data, config.split, order=["10", "2"]).test
    numbered_images(tmp_path / "set.npz", np.repeat(["b", "a"], 20))
    same_order = open_splits(config.data, config.split).test
    assert np.array_equal(test.images[:], same_order.images[:])
    assert np.array_equal(test.labels, same_order.labels)


def test_test_images_may_not_be_the_training_images(tmp_path):
    data = numbered_images(tmp_path / "set.npz", np.repeat([3, 5], 4))
    copy = shutil.copy(tmp_path / "set.npz", tmp_path / "copy.npz")
    config = load_config(enas.SearchConfig, "enas/tiny", [data, f"split.test_path={copy}"])
    with pytest.raises(UserError, match="holds the training images"):
        open_splits(config.data, config.split)


@pytest.mark.parametrize("stage", ["search", "retrain"])
def test_fine_tuning_gives_each_logit_to_the_class_of_its_name(searched, tmp_path, stage):
    data = numbered_images(tmp_path / "set.npz", np.repeat(["bag", "coat", "hat"], 4))
    source = searched if stage == "search" else searched / "retrain"
    still = "train.learning_rate=1e-30", "train.final_rate=0", "run.steps=1"
    keys = NATIVE, data, f"run.init_from={source}", f"run.dir={tmp_path}/run"
    assert run(stage, *keys, *still) == 0
    old, new = open_checkpoint(source).state, open_checkpoint(tmp_path / "run").state
    heads = [name for name in old if "logits/" in name and not name.startswith("solver")]
    assert len(heads) == (2 if stage == "search" else 4)
    for name in heads:
        np.testing.assert_allclose(new[name][..., :2], old[name][..., [8, 4]], atol=1e-20)


def test_retraining_keeps_the_searchs_images_out_of_its_test(tmp_path, capsys):
    data = numbered_images(tmp_path / "set.npz", np.repeat([0, 1], 10))
    keys = NATIVE, f"run.dir={tmp_path}/run", "run.steps=1", data
    assert run("search", *keys, "split.validation=0.3") == 0
    assert run("retrain", *keys, "split.validation=0.1") == 2
    assert "split.validation differs from the search's" in capsys.readouterr().err
    assert run("retrain", *keys, "data.size=12") == 0
    found, retrained = (open_checkpoint(tmp_path / name) for name in ("run", "run/retrain"))
    config = retrained.settings(enas.RetrainConfig)
    assert (config.split, config.data.size) == (found.settings(enas.SearchConfig).split, 12)


def test_a_resume_reads_no_architecture_outside_its_folder(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("space: macro\nlayers: [{operation: conv_3x3}]")
    keys = NATIVE, f"run.dir={tmp_path}/run"
    assert run("retrain", *keys, f"architecture={file}", "run.steps=1") == 0
    file.write_text("space: macro\nlayers: [{operation: conv_5x5}]")
    assert run("retrain", *keys, f"architecture={file}", "run.steps=2") == 2
    assert run("retrain", *keys, "run.steps=2") == 0


def test_retraining_writes_through_no_link_in_a_searchs_folder(searched, tmp_path, capsys):
    copy = shutil.copytree(searched, tmp_path / "copy", ignore=shutil.ignore_patterns("retrain"))
    (tmp_path / "elsewhere").mkdir()
    (copy / "retrain").symlink_to(tmp_path / "elsewhere")
    assert run("retrain", NATIVE, f"run.dir={copy}") == 2
    assert "is a link" in capsys.readouterr().err and not any((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize(("space", "steps"), [("macro", 0), ("micro", 1500)])
def test_the_micro_space_starts_on_random_children(tmp_path, monkeypatch, space, steps):
    seen = []
    monkeypatch.setattr(searching, "fit", lambda config, task: seen.append(config) or tmp_path)
    enas.search({"model.space": space, "run.dir": tmp_path})
    assert seen[0].train.uniform_steps == steps


def test_retraining_uses_the_images_of_its_search(tmp_path):
    data = numbered_images(tmp_path / "set.npz", np.repeat([0, 1], 10))
    keys = NATIVE, f"run.dir={tmp_path}/run", "run.steps=1"
    assert run("search", *keys, data) == 0 and run("retrain", *keys) == 0
    assert enas.load(tmp_path / "run" / "retrain", engine="nnabla").classes == ("0", "1")


@pytest.mark.parametrize(
    ("command", "labels", "keys", "complaint"),
    [
        ("search", None, ["data.synthetic=9"], "no labels"),
        ("search", [0] * 9, [], "only the class '0'"),
        ("search", [0] * 9 + [1] * 2, [], "class '1' has 2 image"),
        ("search", None, ["data.size=3"], "data.size must be at least 4"),
        ("search", None, ["run.devices=2"], "one process and one device"),
        ("retrain", None, [], "no search in"),
        ("retrain", None, ["architecture=missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(
    tmp_path, capsys, command, labels, keys, complaint
):
    data = [numbered_images(tmp_path / "set.npz", np.array(labels))] if labels else []
    assert run(command, f"run.dir={tmp_path}/run", *data, *keys) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "run").exists()
