"""Small environments, as a user would register them, and helpers that train on them."""

from contextlib import closing, contextmanager

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from nnabla_core import Engine, load_config
from rl_agents import AgentConfig
from rl_agents.environments import make_env, make_vector_env
from rl_agents.training import AgentTask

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
    "integer": lambda: spaces.Box(0, 5, (2,), np.int64),
    "unbounded": lambda: spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])),
    "huge": lambda: spaces.Box(0, np.finfo(np.float32).max, (1,)),
    "dict": lambda: spaces.Dict(a=spaces.Box(-1, 1)),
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
        assert action in self.action_space and action.dtype == self.action_space.dtype
        return self.observation_space.sample(), -float(np.sum(action)), False, False, {}


class Clock(gym.Env):
    """Sees (steps so far, a position that actions and chance move). Each reward is 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, ends_at=None, hazard=0.0, seeded=True, nan=None, nan_at=()):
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
        self.position += 0.1 * action[0] + 0.01 * self.np_random.normal()
        broken = self.nan if self.steps in self.nan_at else None
        seen = np.float32([self.time, np.nan if broken == "observation" else self.position])
        terminated = self.time == self.ends_at or self.np_random.uniform() < self.hazard
        return seen, {"reward": np.inf, "huge": 1e300}.get(broken, 1.0), terminated, False, {}


class Constant(gym.Env):
    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.terminates, False, {}


class OldGym(Constant):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, {}


for toy in (Shaped, Clock, Constant, OldGym):
    if f"{toy.__name__}-v0" not in gym.registry:
        gym.register(f"{toy.__name__}-v0", toy, disable_env_checker=True)


def toy_id(name):
    return f"tests.rl_agents.toys:{name}-v0"


def settings(*overrides, env="Clock", **kwargs):
    """A very small run. `kwargs` go to the environment."""
    small = (
        f"env.id={toy_id(env)} env.time_limit=7 run.engine=nnabla run.steps=30 run.log_every=10 "
        "model.hidden=8 train.batch_size=4 train.warm_up=5 train.buffer_size=1000 "
        "eval.episodes=1 eval.gif=false"
    )
    config = load_config(AgentConfig, "sac/tiny", [*small.split(), *overrides])
    return config.changed({"env.kwargs": kwargs})


@contextmanager
def started(config, steps=0):
    """The task after `steps` iterations, without a run's folder."""
    with closing(make_env(config.env)) as env, closing(make_vector_env(config.env)) as envs:
        task = AgentTask(envs, env, config, Engine(config.run.engine, seed=config.run.seed))
        task.start(None)
        for iteration in range(steps):
            task.advance(iteration)
        yield task


def stored(replay):
    return {name: column[: len(replay)] for name, column in replay.columns.items()}
