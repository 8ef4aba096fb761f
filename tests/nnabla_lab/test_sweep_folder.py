"""Sweeps that share a folder find their own runs, and never take another's."""

from pathlib import Path

import numpy as np
import pytest

from nnabla_core import Command, fit, open_checkpoint
from nnabla_lab import sweep
from nnabla_lab.main import main
from nnabla_lab.sweep_folder import NOTE_FILE
from tests.nnabla_core.run.toy import Settings, Toy, train

FOLDER = Path("runs/sweep")


def choose_and_train(config):
    """Like an `auto` preset, it chooses a key that was not given."""
    if not config.was_given("eval.colour"):
        config = config.changed({"eval.colour": 7})
    return fit(config, Toy)


@pytest.fixture
def swept(tmp_path, monkeypatch):
    """Run a sweep of the toy task, and give the runs that it presents as its own."""
    monkeypatch.chdir(tmp_path)
    compared = []
    trainer = Command(choose_and_train, Settings, "")
    monkeypatch.setattr(sweep, "_swept_command", lambda *_: trainer)
    monkeypatch.setattr(sweep, "write_comparison", lambda runs, _: compared.extend(runs))

    def run(words):
        compared.clear()
        keys = dict(word.split("=") for word in f"run.steps=2 {words}".split() if "=" in word)
        source = [word for word in words.split() if "=" not in word]
        arguments = [f"{key}={value}" for key, value in keys.items()]
        assert main(["sweep", "gan", "train", *source, "run.engine=nnabla", *arguments]) == 0
        return list(compared)

    return run


def contents(runs):
    return {path: path.read_bytes() for run in runs for path in run.glob("checkpoints/*")}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("rate=0.5", ""),
        ("", "rate=0.5"),
        ("width=2", "width=4"),
        ("run.steps=3", "run.steps=2"),
        ("run.log_every=1", "run.log_every=2"),
        ("", "eval.colour=0"),
        ("eval.colour=0", ""),
    ],
)
def test_a_second_sweep_trains_its_own_runs_and_each_finds_its_own_again(swept, first, second):
    old = swept(f"run.seed=0,1 {first}")
    before = contents(old)
    new = swept(f"run.seed=0,1 {second}")
    assert len({*old, *new}) == 4 and contents(old) == before
    assert swept(f"run.seed=0,1 {first}") == old and swept(f"run.seed=1,0 {second}") == new[::-1]


def test_an_edited_file_is_another_sweep_and_keeps_its_run_dir(swept):
    for rate in (0.2, 0.3):
        Path("mine.yaml").write_text(f"rate: {rate}\nrun: {{dir: here}}")
        runs = swept("mine.yaml run.seed=0,1")
        assert [open_checkpoint(run).settings(Settings).rate for run in runs] == [rate, rate]
    assert len(list(Path("here").iterdir())) == 4 and not FOLDER.exists()


@pytest.mark.parametrize("more", ["run.seed=0,1,2,3", "width=3,4", "run.steps=2,3", "rate=1e-1,1"])
def test_more_values_add_runs(swept, more):
    old = swept("run.seed=0,1")
    before = contents(old)
    assert {*old} < {*swept(f"run.seed=0,1 {more}")} and contents(old) == before
    assert len(list(FOLDER.iterdir())) == 4


def test_more_steps_go_on_unless_the_steps_were_swept(swept):
    runs = swept("run.seed=0,1")
    assert swept("run.seed=0,1 run.steps=3") == runs
    assert [open_checkpoint(run).step for run in runs] == [3, 3]

    runs = swept("run.seed=5 run.steps=1,2")
    assert not {*runs} & {*swept("run.seed=5,6 run.steps=4")}


def test_a_run_without_a_note_is_known_by_its_settings(swept):
    for seed, rate in enumerate([0.1, 0.9]):
        keys = f"run.seed={seed} rate={rate} run.steps=2"
        train(FOLDER / f"run.seed-{seed}", *keys.split())
    runs = swept("run.seed=0,1 eval.colour=0 run.log_every=2 run.checkpoint_every=4")
    assert [run.name for run in runs] == ["run.seed-0", "run.seed-1_sweep-2"]


def test_a_run_that_was_changed_by_hand_is_no_longer_the_sweeps(swept):
    first, second = swept("run.seed=0,1")
    train(first, "run.steps=4")
    assert swept("run.seed=0,1") == [FOLDER / "run.seed-0_sweep-2", second]


def test_job_arrays_that_have_not_begun_keep_their_folders(swept, capsys):
    scripts = []
    for rate in (0.2, 0.3, 0.2):
        swept(f"run.seed=0,1 rate={rate} slurm=true")
        scripts.append(capsys.readouterr().out)
    assert scripts[0] == scripts[2] and "sweep-2" not in scripts[0]
    assert scripts[1].count("_sweep-2") == 2


def test_a_damaged_note_is_named(swept, capsys):
    first, _ = swept("run.seed=0,1")
    (first / NOTE_FILE).write_text("given: []")
    assert main(["sweep", "gan", "train", "run.seed=0,1"]) == 2
    assert f"{first / NOTE_FILE} is damaged" in capsys.readouterr().err


def test_runs_on_data_that_has_since_changed_are_not_passed_off(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nnabla_core.run.pages.comparison._chart", lambda *_: b"")
    keys = "diffusion/tiny data.path=set.npy run.engine=nnabla run.steps=1 eval.steps=1"
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8)

    def status(images, seeds):
        np.save("set.npy", images)
        return main(["sweep", "diffusion", "train", *keys.split(), f"run.seed={seeds}"])

    assert status(pixels, "0,1") == 0
    assert status(255 - pixels, "1,2") == 1
    assert "its data has changed" in capsys.readouterr().err
    assert main(["compare", str(FOLDER)]) == 0
    assert "3 runs in 2 groups" in capsys.readouterr().out
