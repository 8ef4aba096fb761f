"""examples/own_optimizer.py, and `train.optimizer` in every trainer."""

import runpy
import shutil
import sys

import numpy as np
import pytest

from nnabla_core import open_checkpoint
from tests.nnabla_core.optimizers.test_optimizers import FIRST, GRADIENTS, RATE, SHAPES, trained
from tests.support import ROOT, assert_close, assert_same_run
from tests.trainers import TRAINERS, train

EXAMPLE = ROOT / "examples" / "own_optimizer.py"
LION = "train.optimizer=own_optimizer:Lion"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """The present folder holds a copy of the example, which has not been imported."""
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_optimizer", None)


def test_lion_follows_its_formula(engine_name):
    config = runpy.run_path(str(EXAMPLE))["Lion"].Config(beta1=0.6, beta2=0.8, weight_decay=0.3)
    state = trained(engine_name, config).read()
    for name in SHAPES:
        w = FIRST[name]
        momentum = 0
        for gradients in GRADIENTS:
            w = w - RATE * (np.sign(0.6 * momentum + 0.4 * gradients[name]) + 0.3 * w)
            momentum = 0.8 * momentum + 0.2 * gradients[name]
        assert_close(state[f"model/{name}"], w, 1e-5, name)


def test_the_example_runs_as_a_script(elsewhere, monkeypatch):
    keys = "run.engine=nnabla run.steps=2 data.limit=16 eval.steps=2 eval.samples=4"
    monkeypatch.setattr(sys, "argv", ["own_optimizer.py", *keys.split()])
    runpy.run_path("own_optimizer.py", run_name="__main__")
    state = open_checkpoint("runs/own_optimizer").state
    assert any(value.any() for name, value in state.items() if name.startswith("solver/momentum/"))


def test_a_run_with_it_resumes_bit_for_bit_once_its_module_is_named(elsewhere, capsys):
    keys = [LION, "train.optimizer.beta2=0.9", "run.engine=nnabla"]
    assert train("agent", *keys, "run.dir=whole", "run.steps=8") == 0
    assert train("agent", *keys, "run.dir=cut", "run.steps=6") == 0
    del sys.modules["own_optimizer"]
    assert train("agent", "run.dir=cut", "run.steps=8") == 2
    assert "trust=own_optimizer" in capsys.readouterr().err
    assert train("agent", LION, "run.dir=cut", "run.steps=8") == 0
    assert_same_run("whole", "cut")


@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_trainer_takes_it(trainer, elsewhere):
    assert train(trainer, LION, "run.engine=nnabla", "run.dir=run", "run.save_program=p.npz") == 0
    assert any(name.startswith("state/solver/momentum/") for name in np.load("p.npz"))
