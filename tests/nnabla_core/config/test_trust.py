"""Whatever a run stored imports nothing and writes nowhere else, until the user names it."""

import shutil
import sys
from pathlib import Path
from typing import Any, Optional

import pytest

from nnabla_core import Checkpoint, Command, Experiment, UserError, load_config, run_command
from nnabla_core.config import (
    Code,
    Input,
    Registry,
    Variant,
    VariantConfig,
    dump_config,
    require_trust,
    trusted_module,
)
from nnabla_core.run import checkpoint_path


class Tool(Variant):
    pass


TOOLS = Registry("tool", Tool, {"plain": Tool})
OWN = f"from {__name__} import Tool\nopen('imported', 'w').close()\nclass Saw(Tool): pass\n"


class Settings(Experiment):
    tool: VariantConfig = TOOLS.field("plain")
    spares: dict[str, VariantConfig] = TOOLS.fields()
    plan: Input[Optional[Path]] = None
    world: Code[Optional[str]] = None
    wrappers: Code[tuple[Any, ...]] = ()


NAMING_CODE = [
    "tool=own_tools:Saw",
    "spares.mine=own_tools:Saw",
    "world=own_tools:Yard-v0",
    "wrappers=[Plain, 'own_tools:Glove']",
    "wrappers=[{'own_tools:Glove': {size: 2}}]",
]
WAYS_TO_A_RUN = ["run", "run/config.yaml", "extending.yaml", "copied.yaml"]


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_tools.py").write_text(OWN)
    yield
    sys.modules.pop("own_tools", None)


def begin(*overrides):
    """Store a run, and forget the modules that it imported."""
    text = dump_config(load_config(Settings, None, ["run.dir=run", *overrides]))
    checkpoint = Checkpoint("custom", 3, text, {}, {})
    checkpoint.save(checkpoint_path(Path("run"), 3))
    Path("run/config.yaml").write_text(text)
    Path("copied.yaml").write_text(text)
    Path("extending.yaml").write_text("extends: run/config.yaml")
    if sys.modules.pop("own_tools", None):
        Path("imported").unlink()
    return checkpoint


@pytest.mark.parametrize("source", WAYS_TO_A_RUN)
@pytest.mark.parametrize("key", NAMING_CODE)
def test_a_missing_trust_is_reported_before_any_work(key, source, capsys):
    begin(key)
    started = []
    command = Command(started.append, Settings, "Work.")
    arguments = [source, "run.dir=run" if source == "run" else "run.dir=again"]
    assert run_command("work", command, arguments) == 2
    assert "add trust=own_tools" in capsys.readouterr().err
    assert run_command("work", command, [*arguments, "--help"]) == 0
    assert not started and not Path("imported").exists()
    assert run_command("work", command, ["trust=own_tools", *arguments]) == 0
    assert started and Path("imported").exists()


@pytest.mark.parametrize("key", NAMING_CODE)
def test_naming_the_code_again_is_trust(key):
    begin(key)
    load_config(Settings, "run", [key])
    assert Path("imported").exists()


@pytest.mark.parametrize("key", NAMING_CODE)
def test_stored_values_import_nothing_when_they_are_passed_on(key):
    stored = begin(key).settings(Settings)
    for config in (
        stored.changed({"run.steps": 2}),
        Settings().changed(stored.model_dump()),
        Settings(**stored.model_dump()),
    ):
        with pytest.raises(UserError, match="trust=own_tools"):
            require_trust(config)
    with pytest.raises(UserError, match="trust=own_tools"):
        trusted_module("own_tools", "world")
    assert not Path("imported").exists()


def test_a_stored_variant_among_the_users_overrides_imports_nothing():
    stored = begin(NAMING_CODE[0]).settings(Settings)
    with pytest.raises(UserError, match="trust=own_tools"):
        load_config(Settings, None, {"tool": stored.tool})


def test_a_runs_file_extends_nothing_and_trusts_nothing():
    begin()
    Path("run/more.yaml").write_text("tool: own_tools:Saw")
    for line in ("extends: more.yaml", "trust: own_tools"):
        Path("run/config.yaml").write_text(line)
        with pytest.raises(UserError, match="there is no key"):
            load_config(Settings, "run/config.yaml")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "line", ["run: {save_program: thesis.txt}", "run.save_program: thesis.txt"]
)
@pytest.mark.parametrize("source", WAYS_TO_A_RUN[:3])
def test_a_stored_output_is_left_out(source, line, capsys):
    begin()
    Path("run/config.yaml").write_text(line)
    assert load_config(Settings, source).run.save_program is None
    assert "run.save_program counts only in a command" in capsys.readouterr().err
    assert (
        load_config(Settings, source, ["run.save_program=x.npz"]).run.save_program.name == "x.npz"
    )


def test_a_stored_input_is_kept_but_is_not_given():
    begin("plan=a.txt")
    stored = load_config(Settings, "run").changed({"run.steps": 2})
    assert stored.plan == Path("a.txt") and not stored.was_given("plan")
    assert load_config(Settings, "run", ["plan=a.txt"]).was_given("plan")


def test_a_stored_folder_is_never_followed(tmp_path):
    assert begin().settings(Settings).run.dir is None
    shutil.copytree("run", "copy")
    assert load_config(Settings, "copy").run.dir == tmp_path / "copy"
    assert not load_config(Settings, "copy").was_given("run.dir")
    assert load_config(Settings, "copy", ["run.dir=copy"]).was_given("run.dir")
    assert load_config(Settings, "copy/config.yaml").run.dir == tmp_path / "copy"
    assert load_config(Settings, "extending.yaml").run.dir == tmp_path / "runs/extending"
    with pytest.raises(UserError, match=r"copied\.yaml, line \d+: .* may be the original's"):
        load_config(Settings, "copied.yaml")


def test_a_copied_file_may_be_edited_to_name_a_new_folder(tmp_path):
    begin()
    copied = Path("copied.yaml")
    copied.write_text(copied.read_text().replace(str(tmp_path / "run"), "second"))
    assert load_config(Settings, copied).run.dir == tmp_path / "second"


def test_the_users_own_config_yaml_is_no_runs(tmp_path):
    Path("config.yaml").write_text("tool: own_tools:Saw\nrun: {dir: mine}")
    config = load_config(Settings, "config.yaml")
    assert config.run.dir == tmp_path / "mine" and Path("imported").exists()
