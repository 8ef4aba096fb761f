"""Environments as people write them."""

import importlib
import os
import random
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint
from nnabla_core.config import dump_config
from nnabla_core.run import STOP_SIGNALS
from rl_agents import load
from rl_agents.environments.worker import WorkerError
from tests.rl_agents.toys import Clock, command, metrics, run, settings, started, stored
from tests.support import ROOT, assert_same_run


def own(name, *overrides, **kwargs):
    """Settings for a class of this file, which is never registered."""
    return settings(f"env.id={__name__}:{name}", *overrides, **kwargs)


class Licensed(Clock):
    metadata = {"render_modes": ["rgb_array"]}
    running = 0

    def __init__(self, render_mode=None):
        if Licensed.running:
            raise OSError("no licence left")
        Licensed.running += 1
        self.render_mode = render_mode
        super().__init__()

    def render(self):
        return np.full((4, 4, 3), 20 * self.time, np.uint8)

    def close(self):
        Licensed.running -= 1


class OneWorld(Clock):
    """All instances drive the same simulator."""

    world = Clock()

    def reset(self, **options):
        return self.world.reset(**options)

    def step(self, action):
        return self.world.step(action)


class GlobalDraws(Clock):
    def __init__(self):
        super().__init__()
        self.offset = np.random.rand()

    def step(self, action):
        self.position += self.offset + np.random.normal() + random.random()
        return super().step(action)


class Failing(Clock):
    """Raises in the given call of `reset` or `step`, counted over all instances."""

    calls_left = {}

    def count(self, method):
        self.calls_left[method] = self.calls_left.get(method, 0) - 1
        if self.calls_left[method] == 0:
            raise ConnectionError("the simulator went away")

    def reset(self, **options):
        self.count("reset")
        return super().reset(**options)

    def step(self, action):
        self.count("step")
        return super().step(action)


class Particular(Clock):
    def __init__(self, motor, gains, pose):
        assert motor == {"gain": 2, "limits": {"low": -1}} and gains == {1: 0.5, 2: 0.25}
        assert pose.dtype == np.float32 and pose.tolist() == [[1, 2]]
        motor.clear()  # the next instance must not notice
        super().__init__()


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return run(settings(), tmp_path_factory.mktemp("usual"))


@pytest.mark.parametrize(
    ("name", "reason"), [("Licensed", "no licence"), ("OneWorld", "share one")]
)
def test_evaluating_in_the_only_instance_changes_no_weight(name, reason, usual, tmp_path, capsys):
    assert_same_run(usual, run(own(name), tmp_path, eval_every=4))
    assert reason in capsys.readouterr().out
    assert metrics(tmp_path)[-1]["return/evaluation"] == 7


@pytest.mark.parametrize("name", ["Licensed", "OneWorld"])
@pytest.mark.parametrize(
    ("key", "remedy"),
    [("env.count=2", "env.processes=true"), ("eval.instance=separate", "eval.instance=training")],
)
def test_asking_for_more_instances_than_there_can_be(name, key, remedy, tmp_path):
    with pytest.raises(UserError, match=remedy):
        run(own(name, key), tmp_path / "run")
    assert not Licensed.running and not list(tmp_path.iterdir())


def test_the_only_instance_is_filmed(tmp_path):
    folder = run(own("Licensed", "eval.gif=true", render_mode="rgb_array"), tmp_path / "run")
    assert (folder / "samples" / "episode-00000030.gif").exists()
    assert command("evaluate", folder, "engine=nnabla", f"gif={tmp_path / 'a.gif'}") == 0


def test_the_global_generators_repeat_under_a_seed_and_stay_the_users(tmp_path):
    config = own("GlobalDraws", "env.count=2")
    straight = run(config, tmp_path / "straight")
    run(config, tmp_path / "resumed", steps=10, eval_every=3)
    assert_same_run(straight, run(config, tmp_path / "resumed"))

    with started(config) as task:
        np.random.seed(1)
        random.seed(1)
        task.collector.prepare()
        task.collector.step(np.zeros((2, 1)))
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert random.random() == random.Random(1).random()


def test_keyword_arguments_arrive_as_they_were_written(tmp_path):
    motor = {"gain": 2, "limits": {"low": -1}}
    config = own("Particular", motor=motor, gains={1: 0.5, 2: 0.25}, pose=np.float32([[1, 2]]))
    run(config, tmp_path, steps=10)
    run(config, tmp_path, steps=12)
    assert command("train", tmp_path, "run.steps=14") == 0
    assert open_checkpoint(tmp_path).step == 14
    assert command("evaluate", tmp_path, "engine=nnabla", "env.kwargs.motor.gain=2") == 0


@pytest.mark.parametrize(
    ("engine", "method", "call", "step"),
    [("nnabla", "step", 5 + 36, 17), ("nnabla", "reset", 4 + 6, 14), ("xla", "step", 5 + 36, 17)],
)
def test_an_error_saves_the_last_whole_iteration(engine, method, call, step, tmp_path):
    """The second of two copies fails. The checks at the start take 5 steps and 4 resets."""
    keys = "env.count=2", "noise=ou", "model.normalise=true", f"run.engine={engine}"
    config = own("Failing", *keys)
    Failing.calls_left[method] = call
    with pytest.raises(ConnectionError):
        run(config, tmp_path / "failed")
    assert_same_run(run(config, tmp_path / "straight", steps=step), tmp_path / "failed")
    assert_same_run(run(config, tmp_path / "straight"), run(config, tmp_path / "failed"))


def test_workers_need_no_registration_outlive_signals_and_show_their_traceback(monkeypatch):
    class Local(gym.Wrapper):
        def step(self, action):
            for number in STOP_SIGNALS:
                os.kill(os.getpid(), number)
            if self.env.time == 3:
                raise OSError("the motor has burnt out")
            return self.env.step(action)

    spec = gym.envs.registration.EnvSpec("Late-v0", lambda: Local(Clock()))
    monkeypatch.setitem(gym.registry, "Late-v0", spec)
    config = settings("env.id=Late-v0", "env.processes=true", "eval.instance=training")
    with started(config, 3) as task:
        assert stored(task.replay.buffer)["next_observation"][:, 0].tolist() == [1, 2, 3]
        with pytest.raises(WorkerError, match=r"in step\n(.*\n)?OSError: the motor has burnt out"):
            task.advance(3)


SIGNALLING = """
import multiprocessing, os, signal
from tests.rl_agents.toys import Clock

class Signalling(Clock):
    def step(self, action):
        if self.steps == 12 and os.environ.get("STOP"):
            os.killpg(multiprocessing.parent_process().pid, signal.SIGTERM)
        return super().step(action)
"""


def test_a_signal_to_the_group_saves_a_run_with_workers(usual, own_folder, monkeypatch):
    (own_folder / "signalling.py").write_text(SIGNALLING)
    config = settings("env.id=signalling:Signalling", "env.processes=true", "run.dir=run")
    (own_folder / "mine.yaml").write_text(dump_config(config))
    stopped = subprocess.run(
        [
            sys.executable,
            "-m",
            "rl_agents",
            "train",
            "mine.yaml",
            "run.dir=run",
            "trust=signalling",
        ],
        env={**os.environ, "PYTHONPATH": str(ROOT), "STOP": "yes"},
        start_new_session=True,
        capture_output=True,
        text=True,
    )
    assert stopped.returncode == 128 + signal.SIGTERM, stopped.stderr
    assert open_checkpoint("run").step == 13
    del sys.modules["signalling"]  # which the settings above named
    load("run", engine="nnabla")
    assert "signalling" not in sys.modules
    monkeypatch.syspath_prepend(own_folder)
    importlib.import_module("signalling")
    assert_same_run(usual, run(config.changed({"env.processes": False}), "run"))
