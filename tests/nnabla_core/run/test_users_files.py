"""Neither a run nor an output replaces a user's file, an input or a checkpoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from nnabla_core import (
    Command,
    Config,
    DataConfig,
    UserError,
    fit,
    load_config,
    open_checkpoint,
    run_command,
)
from nnabla_core.io import check_output, note_input, save_arrays, save_samples, write_text
from nnabla_core.io.outputs import recording_inputs
from tests.nnabla_core.run.toy import Settings, Toy, saved_steps, train


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "config", ["run:\n  keep_checkpoints: 5\n", "model: !Net\n  keep_checkpoints: 5\n"]
)
def test_a_config_that_shares_a_key_with_a_runs_is_not_overwritten(tmp_path, config):
    write(tmp_path, "metrics.jsonl")
    (tmp_path / "config.yaml").write_text(config)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="is no run's folder"):
        train(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "names",
    [
        "report.html",
        "best.h5",
        "samples/flat-00000020.png",
        "a/b/notes",
        "config.yaml metrics.jsonl",
    ],
)
def test_a_folder_with_other_things_is_refused_and_untouched(tmp_path, names):
    write(tmp_path, *names.split())
    before = contents(tmp_path)
    with pytest.raises(UserError, match="is no run's folder"):
        train(tmp_path)
    assert contents(tmp_path) == before


def test_hidden_files_and_empty_folders_are_no_obstacle(tmp_path):
    write(tmp_path, ".DS_Store", ".git/config")
    (tmp_path / "lost+found").mkdir()
    assert saved_steps(train(tmp_path, "run.steps=1")) == [1]


def test_a_run_that_lost_its_checkpoints_starts_again_and_keeps_what_it_can(
    whole, tmp_path, capsys
):
    run = shutil.copytree(whole, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    write(run, "samples/mine-20240131.png", "notes.txt")
    train(run, "run.steps=2")
    assert "starts again" in capsys.readouterr().err
    assert open_checkpoint(run / "earlier-best.h5").step == 10
    assert sorted(path.stem for path in run.glob("samples/*")) == ["flat-00000002", "mine-20240131"]


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "metrics.jsonl",
        "report.html",
        "curves.png",
        "best.h5",
        "checkpoints/step-00000020.h5",
        "samples/flat-00000010.png",
    ],
)
def test_no_writer_replaces_a_file_of_a_run_even_through_a_link(whole, tmp_path, name):
    (tmp_path / "file").symlink_to(whole / name)
    (tmp_path / "folder").symlink_to(whole)
    for path in (whole / name, tmp_path / "file", tmp_path / "folder" / name):
        with pytest.raises(UserError, match="Cannot write"):
            write_text(path, "lost")
        with pytest.raises(UserError, match="Cannot write gif="):
            check_output(path, key="gif")
    check_output(whole / "samples/mine.png")


def test_a_checkpoint_is_known_under_any_name(whole, tmp_path):
    shutil.copy(whole / "best.h5", tmp_path / "model.npz")
    with pytest.raises(UserError, match="it is a checkpoint"):
        save_arrays({}, tmp_path / "model.npz")


class WithData(Settings):
    data: DataConfig = DataConfig()


def test_a_runs_data_is_safe_from_the_commands_that_open_the_run(tmp_path):
    write(tmp_path, "data/cats/0.png", "elsewhere/1.png", "more/2.png", "old.png")
    data = tmp_path / "data"
    (data / "1.png").symlink_to(tmp_path / "elsewhere/1.png")
    (data / "dogs").symlink_to(tmp_path / "more")
    keys = {"run.dir": data / "run", "run.engine": "nnabla", "run.steps": 1, "data.path": data}
    run = fit(load_config(WithData, None, keys), Toy)
    before = contents(tmp_path)
    pixels = [np.zeros((1, 2, 2, 3), np.uint8)]
    with recording_inputs():
        open_checkpoint(run)
        for out in [
            "data",
            "data/new",
            "data/new.png",
            "data/cats/0.png",
            "elsewhere/1.png",
            "more/2.png",
        ]:
            with pytest.raises(UserError, match=r"the run's data\.path"):
                save_samples(pixels, 1, tmp_path / out)
        assert contents(tmp_path) == before
        for out in ["old.png", "data/run/new.png", "data/new.npz", "elsewhere/new.png"]:
            save_samples(pixels, 1, tmp_path / out)
    with pytest.raises(UserError, match=r"Cannot write run\.save_program=.*data\.path"):
        fit(load_config(WithData, None, {**keys, "run.save_program": data / "new.npz"}), Toy)


def test_a_folder_of_samples_spares_an_input_among_them(tmp_path):
    write(tmp_path, "000001.png")
    with recording_inputs(), pytest.raises(UserError, match="a given image"):
        note_input(tmp_path / "000001.png", "a given image")
        save_samples([np.zeros((2, 2, 2, 3), np.uint8)], 2, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["000001.png"]


@pytest.mark.parametrize(("out", "status"), [("image", 2), ("keys.yaml", 2), ("old", 0)])
def test_a_command_that_makes_no_check_still_spares_its_inputs(tmp_path, monkeypatch, out, status):
    class Keys(Config):
        image: Path
        out: Path

    monkeypatch.chdir(tmp_path)
    write(tmp_path, "image", "old")
    Path("keys.yaml").write_text("image: image")
    careless = Command(lambda keys: write_text(keys.out, "result"), Keys, "")
    assert run_command("careless", careless, ["keys.yaml", f"out={out}"]) == status
    assert (Path(out).read_text() == "result") == (status == 0)
