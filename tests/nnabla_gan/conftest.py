import pytest

import nnabla_gan
from nnabla_core import run_commands
from nnabla_gan.commands import COMMANDS


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gan") / "tiny"
    return nnabla_gan.train("stylegan2/tiny", {"run": {"dir": folder, "engine": "nnabla"}})


@pytest.fixture(scope="session")
def tiny_run(tiny_model):
    return tiny_model.folder


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_commands("gan", COMMANDS, [str(one) for one in arguments])
