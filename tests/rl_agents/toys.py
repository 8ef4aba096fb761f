"""Small environments, as a user would register them, and helpers that train on them."""

import json
from contextlib import closing, contextmanager

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from nnabla_core import Engine, load_config, run_command
from rl_agents import AgentConfig
from rl_agents.commands import COMMANDS
from rl_agents.commands.train import train_run
from rl_agents.training import AgentTask, open_environments

OBSERVATIONS = {
    "vector": lambda: spaces.Box(-1, 1, (2,)),
    "matrix": lambda: spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": lambda: spaces.Box(-1, 1, ()),
    "discrete": lambda: spaces.Discrete(4, start=-1),
    "nested": lambda: spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 255, (2, 2), np.uint8)]),
        a=spaces.MultiDiscrete([2, 3], start=[1, 5]),
        m=spaces.MultiBinary(3),
    ),
    "text": lambda: spaces.Text(5),
}
ACTIONS = {
    "unit": lambda: spaces.Box(-1, 1, (1,)),
    "uneven": lambda: spaces.Box(np.float32([0, -30, 2]), np.float32([0.1, -10, 2])),
    "matrix": lambda: spaces.Box(1, np.array([[2, 3], [4, 5.1]]), dtype=np.float64),
    "discrete": lambda: spaces.Discrete(3),
    "narrow": lambda: spaces.Discrete(3, start=1, dtype=np.int16),
    "integer": lambda: spaces.Box(0, 5, (2,), np.int64),
    "unbounded": lambda: spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])),
    "huge": lambda: spaces.Box(0, np.finfo(np.float32).max, (1,)),
    "dict": lambda: spaces.Dict(a=spaces.Box(-1, 1), b=spaces.MultiBinary(2)),
}


class Shaped(gym.Env):
    """Random observations from any space. It insists on legal actions, and never ends."""

    def __init__(self, observation="vector", action="unit"):
        self.observation_space, self.action_space = OBSERVATIONS[observation](), ACTIONS[action]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        assert getattr(action, "dtype", None) == self.action_space.dtype
        reward = 0.0 if isinstance(action, dict) else -float(np.sum(action))
        return self.observation_space.sample(), reward, False, False, {}


class Clock(gym.Env):
    """Sees (steps so far, a position that actions and chance move). Each reward is 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, ends_at=None, hazard=0.0, seeded=True, nan=None, nan_at=(), choices=None):
        if choices:
            self.action_space = spaces.Discrete(choices, start=-1)
        self.ends_at, self.hazard, self.seeded = ends_at, hazard, seeded
        self.nan, self.nan_at, self.steps, self.resets = nan, nan_at, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random if self.seeded else np.random.default_rng()
        self.time, self.position, self.resets = 0, random.uniform(), self.resets + 1
        broken = self.nan == "reset" and self.resets in self.nan_at
        return np.float32([0, np.nan if broken else self.position]), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        self.position += 0.1 * np.ravel(action)[0] + 0.01 * self.np_random.normal()
        broken = self.nan if self.steps in self.nan_at else None
        seen = np.float32([self.time, np.nan if broken == "observation" else self.position])
        terminated = self.time == self.ends_at or self.np_random.uniform() < self.hazard
        reward = {"reward": np.inf, "huge": 1e300}.get(broken, 1.0)
        info = {"time": self.time, "motor": {"heat": np.float32([2 * self.time])}, "note": "text"}
        return seen, reward, terminated, False, info


class Constant(gym.Env):
    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.terminates, False, {}


class Reach(gym.Env):
    """Move a point to a goal. The reward is 0 within 0.1 of it, and -1 anywhere else."""

    def __init__(self, size=4):
        self.action_space = box = spaces.Box(-1, 1, (size,))
        self.observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = np.float32(self.np_random.uniform(-0.8, 0.8, (2, self.size)))
        return self.seen(), {}

    def step(self, action):
        self.point = np.clip(self.point + np.float32(0.2) * action, -1, 1)
        reward = self.compute_reward(self.point, self.goal, {})
        return self.seen(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -np.float32(np.linalg.norm(achieved - desired, axis=-1) > 0.1)

    def seen(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    @property
    def size(self):
        return self.action_space.shape[0]


class Spot(gym.Env):
    """Steer a spot to the middle of a picture. The reward is minus its distance from there."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, side=16, in_dict=False):
        self.axis, self.in_dict = np.linspace(-1.2, 1.2, side), in_dict
        self.observation_space = camera = spaces.Box(0, 255, (side, side, 3), np.uint8)
        if in_dict:
            self.observation_space = spaces.Dict(camera=camera, gear=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform(-1, 1, 2)
        return self.seen(), {}

    def step(self, action):
        self.point = np.clip(self.point + 0.25 * action, -1, 1)
        return self.seen(), -np.linalg.norm(self.point), False, False, {}

    def seen(self):
        rows, columns = np.exp(-(((self.axis - self.point[:, None]) / 0.3) ** 2))
        picture = np.uint8(np.outer(rows, columns)[..., None] * [255, 128, 0] + [0, 0, 40])
        return {"camera": picture, "gear": int(self.point[0] > 0)} if self.in_dict else picture


class OldGym(Constant):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, {}


for toy in (Shaped, Clock, Constant, Reach, Spot, OldGym):
    if f"{toy.__name__}-v0" not in gym.registry:
        gym.register(f"{toy.__name__}-v0", toy, disable_env_checker=True)


def toy_id(name):
    return f"tests.rl_agents.toys:{name}-v0"


def settings(*overrides, env="Clock", **kwargs):
    """A very small run. `kwargs` go to the environment."""
    small = (
        f"env.id={toy_id(env)} env.time_limit=7 run.engine=nnabla run.steps=30 run.log_every=10 "
        "model.widths=8 train.batch_size=4 train.random_steps=5 train.buffer_size=1000 "
        "eval.episodes=1 eval.gif=false"
    )
    config = load_config(AgentConfig, "sac/tiny", [*small.split(), *overrides])
    return config.changed({"env.kwargs": kwargs})


def kwargs_for(algorithm):
    """What makes Clock suit this algorithm."""
    return {"choices": 3} if algorithm in ("sac_discrete", "sac_mixed") else {}


@contextmanager
def started(config, steps=0, env=None):
    """The task after `steps` iterations, without a run's folder."""
    with closing(open_environments(config, env)) as environments:
        task = AgentTask(environments, config, Engine(config.run.engine, seed=config.run.seed))
        task.start(None)
        for iteration in range(steps):
            task.advance(iteration)
        yield task


def batches(task):
    """The inputs of a round of updates, each (updates, batch, ...)."""
    random = np.random.default_rng(0)
    return task.agent.batches(task.replay.sample(random), random)


def stored(buffer):
    """The buffer's filled rows, with the next observation of each."""
    following = buffer.next_observation(np.arange(len(buffer)))
    columns = {name: column[: len(buffer)] for name, column in buffer.columns.items()}
    return {**columns, **{f"next_{name}": array for name, array in following.items()}}


def run(config, folder, **changes):
    """Train in this folder. `changes` are keys of the section `run`."""
    return train_run(config.changed({"run": {"dir": folder, **changes}}))


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def command(*arguments):
    """The exit status of a command, run in this process."""
    name, *rest = map(str, arguments)
    return run_command(name, COMMANDS[name], rest)
