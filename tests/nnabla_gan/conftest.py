import pytest

import nnabla_gan
from nnabla_core import load_config
from nnabla_core.cli import main
from nnabla_gan.commands import COMMANDS


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    overrides = [f"run.dir={tmp_path_factory.mktemp('gan') / 'tiny'}", "run.engine=nnabla"]
    return nnabla_gan.train(load_config(nnabla_gan.GanConfig, "stylegan2/tiny", overrides))


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: main("gan", COMMANDS, [str(argument) for argument in arguments])
