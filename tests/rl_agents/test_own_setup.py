"""Wrappers, environments given from Python, hooks, stopping, and real machines."""

import sys

import gymnasium as gym
import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint
from rl_agents import train
from tests.rl_agents.toys import Clock, command, metrics, run, settings, started, stored
from tests.support import assert_same_run

WRAPPER = """
import gymnasium as gym

class Scaled(gym.RewardWrapper):
    def __init__(self, env, by):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return self.by * reward
"""
SMALL = {
    "run": {"engine": "nnabla", "steps": 30},
    "env.time_limit": 7,
    "model.widths": [8],
    "train": {"batch_size": 4, "random_steps": 5, "buffer_size": 1000},
    "eval": {"episodes": 1, "gif": False},
}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return run(settings(), tmp_path_factory.mktemp("usual"))


def test_wrappers_apply_in_order_and_stored_ones_need_trust(own_folder, capsys):
    (own_folder / "mine.py").write_text(WRAPPER)
    wrappers = '[{ClipReward: {max_reward: 0.5}}, {"mine:Scaled": {by: 4}}]'
    folder = run(settings(f"env.wrappers={wrappers}"), "run", steps=10)
    assert metrics(folder)[-1]["return/evaluation"] == 7 * 0.5 * 4
    del sys.modules["mine"]
    assert command("export", "run") == 0 and "mine" not in sys.modules
    for words in ("evaluate run", "train run run.steps=12", "train run/config.yaml run.dir=again"):
        assert command(*words.split()) == 2 and "mine" not in sys.modules
        assert "trust=mine" in capsys.readouterr().err
    assert command("evaluate", "run", "engine=nnabla", "episodes=1", "trust=mine") == 0
    assert "return 14 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [("NoSuchThing", "no subclass of gymnasium.Wrapper"), ("[{ClipReward: {top: 1}}]", "top")],
)
def test_a_bad_wrapper_is_named(wrappers, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run(settings(f"env.wrappers={wrappers}"), tmp_path)


@pytest.mark.parametrize("make", [Clock, lambda: Clock], ids=["object", "factory"])
def test_an_environment_from_python_trains_and_resumes_like_an_id(make, usual, tmp_path, capsys):
    keys = {**SMALL, "run.dir": tmp_path}
    train("sac/tiny", {**keys, "run": {"engine": "nnabla", "steps": 10}}, env=make())
    policy = train("sac/tiny", keys, env=make())
    assert_same_run(usual, policy.folder)
    assert policy.metrics[-1]["return/evaluation"] == 7 and policy.act([0, 0.5]).shape == (1,)
    assert command("evaluate", tmp_path, "engine=nnabla") == 2
    assert "given its environment from Python" in capsys.readouterr().err


def test_a_hook_logs_and_stops(usual, tmp_path):
    def hook(progress):
        progress.log("push", progress.policy.act([0, 0.5])[0])
        if progress.step == 12:
            assert progress.metrics["return/rolling"] == 7
            progress.stop()

    policy = train(settings(), {"run.dir": tmp_path}, hook=hook)
    last = policy.metrics[-1]
    assert last["step"] == 12 and last["return/evaluation"] == 7
    assert last["push"] == pytest.approx(policy.act([0, 0.5])[0])
    assert_same_run(usual, run(settings(), tmp_path))


@pytest.mark.parametrize("step", [13, 30])
def test_an_error_in_a_hook_loses_nothing(step, usual, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(settings(), {"run.dir": tmp_path}, hook=lambda progress: 1 / (progress.step - step))
    assert open_checkpoint(tmp_path).step == step
    assert_same_run(usual, run(settings(), tmp_path))


@pytest.mark.parametrize(("instance", "step"), [("auto", 4), ("none", 14)])
def test_training_ends_at_a_return_until_more_is_asked(instance, step, tmp_path):
    keys = f"eval.instance={instance}", "run.eval_every=4", "watch.episodes=2"
    for _ in range(2):
        assert (
            open_checkpoint(run(settings(*keys, "train.stop_at_return=7"), tmp_path)).step == step
        )
    assert open_checkpoint(run(settings(*keys, "train.stop_at_return=8"), tmp_path)).step == 30


def test_in_real_time_all_updates_fall_between_episodes():
    updates = []
    with started(settings("env.real_time=true")) as task:
        for iteration in range(15):
            task.advance(iteration)
            updates.append(task.engine.health()["critic"].runs)
    assert updates == [0] * 6 + [2] * 7 + [9] * 2


def test_a_real_machine_is_never_probed_interrupted_or_replayed(tmp_path):
    lengths = []

    class Machine(gym.Wrapper):
        def reset(self, **options):
            lengths.append(0)
            return self.env.reset(**options)

        def step(self, action):
            lengths[-1] += 1
            return self.env.step(action)

    made = []
    config = settings("env.real_time=true", "run.eval_every=3", f"run.dir={tmp_path}")
    for steps in (10, 17):
        train(config, {"run.steps": steps}, env=lambda: made.append(1) or Machine(Clock()))
    assert len(made) == 2
    assert lengths == [7, 7, 3, 7, 7, 7]  # each training episode is followed by an evaluation
    assert [line["step"] for line in metrics(tmp_path)] == [7, 10, 17]
    saved = open_checkpoint(tmp_path)
    assert saved.state["health/critic"][0] == 12 and not saved.task["replay/terminated"].any()
    assert saved.task["replay/successor"][9] == -1


def test_discrete_actions_are_drawn_from_the_policy_and_stored_one_hot():
    keys = "algorithm=sac_discrete", "env.count=200", "train.random_steps=0", "model.widths=1"
    with started(settings(*keys, choices=3)) as task:
        state = task.engine.read()
        state["actor/output/affine/W"] *= 0
        state["actor/output/affine/b"] = np.log([0.1, 0.2, 0.7])
        task.engine.write(state)
        assert task.agent.policy.act([0, 0.5]) == 1  # the choices are -1, 0 and 1
        for iteration in range(5):
            task.advance(iteration)
    np.testing.assert_allclose(
        stored(task.replay.buffer)["action"].mean(0), [0.1, 0.2, 0.7], atol=0.04
    )
