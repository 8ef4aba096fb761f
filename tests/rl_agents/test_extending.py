"""Algorithms, noise and encoders in a user's own file."""

import shutil
import sys

import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint
from nnabla_core.config import VariantConfig
from rl_agents import Encoder, Noise, load
from tests.rl_agents.toys import OBSERVATIONS, command, run, settings, started, stored
from tests.support import ROOT, assert_same_run, python

EXAMPLE = ROOT / "examples" / "own_algorithm.py"
SHORT = "run.engine=nnabla", "train.random_steps=5", "eval.gif=false", "env.time_limit=7"


class Drift(Noise):
    class Config(VariantConfig):
        speed: float = 0.01

    def draw(self, random):
        self.state += self.config.speed * random.uniform(size=self.shape)
        return self.state


class Camera(Encoder):
    def is_vector(self, part):
        return part.dtype != np.uint8

    def __call__(self, observation):
        image = observation["observation/z/1"]
        assert image.shape[1:] == (2, 2)
        with self.scope:
            return F.concatenate(PF.affine(image / 255, 3), self.vector(observation), axis=1)


def test_the_example_as_a_script_and_from_another_folder(own_folder, capsys):
    assert len(EXAMPLE.read_text().splitlines()) <= 80
    python(EXAMPLE, *SHORT, "run.steps=20", "algorithm.delay=2", cwd=own_folder)

    shutil.copy(EXAMPLE, own_folder)
    with pytest.raises(UserError, match="trust=own_algorithm"):
        load("runs/droq", engine="nnabla")
    assert "own_algorithm" not in sys.modules
    assert (
        command("evaluate", "runs/droq", "trust=own_algorithm", "engine=nnabla", "episodes=1") == 0
    )
    assert command("export", "runs/droq", "trust=own_algorithm") == 0
    assert (own_folder / "policy.nnp").exists()

    keys = "algorithm=own_algorithm:DroQ", "algorithm.delay=2", "run.dir=mine", *SHORT
    for steps in (11, 20):
        assert command("train", "sac/tiny", *keys, f"run.steps={steps}") == 0
    assert "Resuming from step 11" in capsys.readouterr().out
    assert_same_run("runs/droq", "mine")
    assert open_checkpoint("mine").state["health/actor"].tolist() == [8, 0, 0]


def test_own_noise_and_an_own_encoder_train_resume_and_load(tmp_path):
    keys = f"noise={__name__}:Drift", "noise.speed=0.1", f"model.encoder={__name__}:Camera"
    config = settings(*keys, "model.normalise=true", env="Shaped", observation="nested")
    early = open_checkpoint(run(config, tmp_path / "resumed", steps=10)).state
    assert_same_run(run(config, tmp_path / "straight"), run(config, tmp_path / "resumed"))

    with started(config, 30) as task:
        observation = OBSERVATIONS["nested"]().sample()
        assert load(tmp_path / "resumed", "nnabla").act(observation) == task.agent.policy.act(
            observation
        )
        assert stored(task.replay.buffer)["observation/z/1"].dtype == np.uint8
        state = task.engine.read()
    assert task.noise.state.all() and state["normaliser/mean"].shape == (1, 11)
    assert (state["critic/encoder/affine/W"] != early["critic/encoder/affine/W"]).all()
