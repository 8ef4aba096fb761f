"""Once a run has begun, its stored settings take the place of the preset."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from nnabla_core import Checkpoint, Experiment, UserError, load_config
from nnabla_core.config import dump_config, load
from nnabla_core.run import checkpoint_path


class Settings(Experiment):
    width: int = 1
    depth: int = 1
    rate: float = 1.0
    options: dict[str, Any] = {}


@pytest.fixture(autouse=True)
def begun_run(tmp_path, monkeypatch):
    """A run from a preset that has changed since."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(load, "PRESETS", tmp_path / "presets")
    Path("presets").mkdir()
    Path("presets/small.yaml").write_text("width: 2\noptions: {old: 1}")
    text = dump_config(load_config(Settings, "small", ["rate=0.5"]))
    Checkpoint("custom", 3, text, {}, {}).save(checkpoint_path(Path("runs/small"), 3))
    Path("runs/small/config.yaml").write_text(text)
    Path("presets/small.yaml").write_text("width: 8\ndepth: 8\noptions: {new: 1}")


@pytest.mark.parametrize("command", ["small", "runs/small", "run.dir=runs/small"])
def test_each_way_to_name_the_run_gets_its_settings(command, tmp_path):
    source, overrides = (None, [command]) if "=" in command else (command, [])
    config = load_config(Settings, source, [*overrides, "run.steps=9"])
    assert (config.width, config.depth, config.rate, config.options) == (2, 1, 0.5, {"old": 1})
    assert (config.run.steps, config.run.dir) == (9, tmp_path / "runs/small")


def test_the_users_own_file_counts_but_not_the_preset_that_it_extends(capsys):
    Path("mine.yaml").write_text("extends: small\nrate: 0.1\nrun.dir: runs/small")
    config = load_config(Settings, "mine.yaml")
    assert (config.width, config.rate) == (2, 0.1)
    assert "not the preset's: width=2, depth=1" in capsys.readouterr().out
    assert load_config(Settings, "mine.yaml", ["run.dir=new"]).width == 8


def test_a_moved_run_goes_on_where_it_is_now_even_without_its_config_file(tmp_path):
    shutil.move("runs/small", "moved")
    Path("moved/config.yaml").unlink()
    config = load_config(Settings, "moved")
    assert (config.rate, config.run.dir) == (0.5, tmp_path / "moved")


def test_an_edit_to_the_runs_config_file_counts():
    path = Path("runs/small/config.yaml")
    path.write_text(path.read_text().replace("steps: 1000", "steps: 7"))
    assert load_config(Settings, "runs/small").run.steps == 7


def test_two_folders_are_refused():
    with pytest.raises(UserError, match=r"give runs/small/config\.yaml as CONFIG"):
        load_config(Settings, "runs/small", ["run.dir=other"])


def test_keyword_arguments_keep_their_nesting_and_whole_number_keys():
    given = {"run.dir": "new", "options": {"gains": np.float32([1, 2]), "map": {3: np.int64(4)}}}
    Path("dumped.yaml").write_text(dump_config(load_config(Settings, None, given)))
    changes = ["options.map.5=six", "options.motor.gain=2", "run.dir=new"]
    config = load_config(Settings, "dumped.yaml", changes)
    assert config.options == {"gains": [1, 2], "map": {3: 4, 5: "six"}, "motor": {"gain": 2}}


def test_a_file_that_extends_no_preset_changes_the_commands_default_one(tmp_path):
    Path("presets/other.yaml").write_text("depth: 3")
    Path("alone.yaml").write_text("rate: 0.1")
    Path("extending.yaml").write_text("extends: other")
    alone = load_config(Settings, "alone.yaml", default="small")
    assert (alone.width, alone.rate, alone.run.dir) == (8, 0.1, tmp_path / "runs/alone")
    assert load_config(Settings, "extending.yaml", default="small").width == 1
