"""A half-life that the user gives is the half-life of the averaged weights."""

import nnabla as nn
import numpy as np
import pytest

from nnabla_core import Experiment, Step, Task, assign_all, fit, load_config, open_checkpoint
from nnabla_core.run import EmaConfig, WeightAverage, with_given_half_life


class Settings(Experiment):
    train: EmaConfig = EmaConfig()


class Counter(Task):
    """Its one weight starts at 100, and grows by 1 in each batch of 2 examples."""

    def __init__(self, settings, engine):
        self.engine = engine
        scope = engine.scope("net")
        with scope:
            weight = nn.parameter.get_parameter_or_create("w", (1,), np.float32([100]))
        self.average = WeightAverage(engine, scope, "average", settings.train, batch_size=2)
        count = Step("count", assigns=[assign_all([(weight, weight + 1)])])
        self.step = engine.compile(count, self.average.step)

    def advance(self, iteration):
        return self.step(iteration, **self.average.inputs(iteration))


def averaged(folder, *keys, config=None):
    keys = [f"run.dir={folder}", "run.engine=nnabla", "run.steps=10", *keys]
    fit(with_given_half_life(load_config(Settings, config, keys)), Counter)
    return open_checkpoint(folder).state["average/w"].item()


WEIGHTS = 100 + np.arange(1, 11)
WITH_A_HALF_LIFE_OF_8 = np.average(WEIGHTS, weights=0.5 ** (np.arange(9, -1, -1) / 4))


def test_a_given_half_life_weighs_the_trained_weights_and_no_initial_one(tmp_path):
    assert averaged(tmp_path, "train.ema_half_life=8") == pytest.approx(WITH_A_HALF_LIFE_OF_8)


def test_it_holds_through_a_resume(tmp_path):
    averaged(tmp_path, "train.ema_half_life=8", "run.steps=4")
    assert averaged(tmp_path) == pytest.approx(WITH_A_HALF_LIFE_OF_8)


def test_it_holds_beside_the_ramp_of_a_repeated_runs_config(tmp_path):
    assert averaged(tmp_path / "a") > 109.5
    again = averaged(tmp_path / "b", "train.ema_half_life=8", config=tmp_path / "a/config.yaml")
    assert again == pytest.approx(WITH_A_HALF_LIFE_OF_8)


def test_a_ramp_that_is_given_too_stays_until_the_half_life_changes(tmp_path, capsys):
    averaged(tmp_path, "train.ema_half_life=8", "train.ema_ramp=0.05", "run.steps=4")
    assert averaged(tmp_path, "train.ema_half_life=8") > 109.5
    averaged(tmp_path, "train.ema_half_life=9", "run.steps=11")
    assert "train.ema_ramp was 0.05 and is now None" in capsys.readouterr().out


def test_a_ramp_that_is_given_with_a_new_half_life_stays_on_a_resume(tmp_path):
    averaged(tmp_path, "run.steps=4")
    assert averaged(tmp_path, "train.ema_half_life=8", "train.ema_ramp=0.05") > 109.5


def test_a_half_life_that_is_edited_in_the_runs_config_holds(tmp_path):
    averaged(tmp_path, "run.steps=4")
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("ema_half_life: 10000", "ema_half_life: 8"))
    averaged(tmp_path)
    train = open_checkpoint(tmp_path).settings(Settings).train
    assert (train.ema_half_life, train.ema_ramp) == (8, None)


def test_it_holds_when_a_finished_config_resumes(tmp_path):
    for steps in (4, 10):
        run = {"dir": tmp_path, "engine": "nnabla", "steps": steps}
        fit(with_given_half_life(Settings(run=run, train={"ema_half_life": 8})), Counter)
    average = open_checkpoint(tmp_path).state["average/w"].item()
    assert average == pytest.approx(WITH_A_HALF_LIFE_OF_8)
