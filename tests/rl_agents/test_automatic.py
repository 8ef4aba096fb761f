"""The choices that `auto` makes."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

from nnabla_core import open_checkpoint
from rl_agents import AgentConfig, train
from tests.rl_agents.toys import Clock, command, run, settings


def chosen(folder):
    config = open_checkpoint(folder).settings(AgentConfig)
    return (
        config.algorithm.name,
        config.model.encoder.name,
        config.her.strategy,
        config.train.updates,
    )


@pytest.mark.parametrize(
    ("keys", "kwargs", "expected"),
    [
        ([], {}, ("sac", "flat", "none", 1)),
        (["env.count=3"], {"choices": 2}, ("sac_discrete", "flat", "none", 3)),
        ([], {"env": "Spot", "side": 8}, ("sac", "pixels", "none", 1)),
        ([], {"env": "Reach"}, ("sac", "flat", "future", 1)),
        (["her.strategy=none"], {"env": "Reach"}, ("sac", "flat", "none", 1)),
    ],
)
def test_it_suits_the_environment_once_and_leaves_given_keys(keys, kwargs, expected, tmp_path):
    run(settings("auto=true", *keys, **kwargs), tmp_path, steps=6)
    assert command("train", tmp_path, "run.steps=7") == 0
    assert chosen(tmp_path) == expected


def test_the_buffer_is_limited_by_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("rl_agents.commands.train._MOST_BUFFER_BYTES", 100 * 16 * 16 * 3)
    keys = "env.id=tests.rl_agents.toys:Spot env.frames=2 run.engine=nnabla eval.instance=none"
    assert command("train", "auto", "run.steps=1", f"run.dir={tmp_path}", *keys.split()) == 0
    assert open_checkpoint(tmp_path).settings(AgentConfig).train.buffer_size == 100


def timed_auto(folder, make, *keys):
    """The settings of a run of `auto` that has a budget of time, and stops after one iteration."""
    small = f"run.dir={folder} run.engine=nnabla eval.instance=none"
    return train("auto", [*small.split(), *keys], make, lambda progress: progress.stop()).config


def two_licences():
    made = itertools.count()
    return lambda: Clock() if next(made) < 2 else 1 / 0


def one_simulator():
    env = Clock()
    return lambda: env


@pytest.mark.parametrize(
    ("make", "keys", "quick_step", "expected"),
    [
        (Clock, [], 60, (8, 4, 500)),
        (Clock, [], 0, (1, 1, 1000)),
        (Clock, ["run.steps=2000"], 60, (1, 1, 1000)),
        (Clock, ["train.random_steps=7"], 60, (1, 1, 7)),
        (Clock(), [], 60, (1, 1, 1000)),
        (lambda: Clock(seeded=False), [], 60, (1, 1, 1000)),
        (two_licences(), [], 60, (1, 1, 1000)),
        (one_simulator(), [], 60, (1, 1, 1000)),
    ],
)
def test_only_a_quick_and_independent_environment_gets_copies(
    make, keys, quick_step, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr("rl_agents.environments.pool._QUICK_STEP", quick_step)
    monkeypatch.setattr("rl_agents.environments.pool._QUICK_MAKING", 60)
    config = timed_auto(tmp_path, make, *keys)
    assert (config.env.count, config.train.updates, config.train.random_steps) == expected


def with_sensors(count):
    space = gym.spaces.Box(-np.inf, np.inf, (count,))
    return lambda: gym.wrappers.TransformObservation(Clock(), lambda x: np.resize(x, count), space)


@pytest.mark.parametrize(
    ("sensors", "keys", "expected"),
    [
        (64, [], ("tqc_single", 2)),
        (65, [], ("sac", 2)),
        (20, ["env.history=4"], ("sac", 2)),
        (65, ["algorithm=tqc"], ("tqc", 1)),
        (65, ["algorithm.quantiles=8"], ("tqc_single", 2)),
    ],
)
def test_many_inputs_get_twin_critics(sensors, keys, expected, tmp_path):
    algorithm = timed_auto(tmp_path, with_sensors(sensors), *keys).algorithm
    assert (algorithm.name, algorithm.delay) == expected
    assert timed_auto(tmp_path, with_sensors(sensors), *keys).algorithm == algorithm  # a resume


def test_init_from_keeps_the_sources_kind_of_sac(tmp_path):
    older = run(settings(), tmp_path / "sac", steps=6)
    assert timed_auto(tmp_path / "a", Clock, f"run.init_from={older}").algorithm.name == "sac"
    newer = run(settings("algorithm=tqc_single"), tmp_path / "single", steps=6)
    assert chosen(run(settings(), tmp_path / "b", steps=1, init_from=newer))[0] == "tqc_single"
