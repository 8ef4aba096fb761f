"""Measure agents on a plant: other units, many copies, and two kinds of memory.

python -m benchmarks.plants units|copies|memory
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing, redirect_stdout
from typing import Any

import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import rl_agents
from rl_agents.config import EpisodesConfig
from rl_agents.environments.actions import spans_of
from rl_agents.environments.instance import LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.episodes import evaluate, scores_of

SECONDS = 10  # of one step
STEPS = 60
DELAY = 2  # steps that a compressor takes to deliver
FLOW = 0.1  # kg/s, of each compressor, and the most of the trim
PASCALS_PER_KG = 8400.0
SETPOINT = 7e5  # Pa
EUROS_PER_KG = 0.015


class CompressedAir(VectorEnv):
    """Air tanks as arrays. Two compressors switch with a delay, and a dearer trim acts at once.

    A compressor that has just stopped may not start. The meter shows the demand, but not the leak.
    """

    single_action_space = Dict(compressors=MultiBinary(2), trim=Box(0, FLOW, (1,)))

    def __init__(self, num_envs: int, observed: float = 1.0, rewarded: float = 1.0) -> None:
        """Observations are multiplied by `observed`, and rewards by `rewarded`."""
        self.num_envs = num_envs
        self.observed = observed
        self.rewarded = rewarded
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        sensor = Box(-np.inf, np.inf, (1,))
        self.single_observation_space = Dict(pressure=sensor, demand=sensor)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """All copies end together, so all begin together."""
        super().reset(seed=seed)
        self.time = 0
        self.pressure = SETPOINT + self.np_random.normal(0, 1e4, self.num_envs)
        self.usual_demand = self.np_random.uniform(0.05, 0.22, self.num_envs)
        self.demand = self.usual_demand
        self.leak = self.np_random.uniform(0, 0.03, self.num_envs)
        self.switched = [np.tile([1, 0], (self.num_envs, 1))] * DELAY
        return self._view()

    def step(self, actions: Any) -> Any:
        """The reward is minus the euros for the air and for the pressure's error."""
        running, *self.switched = [*self.switched, actions["compressors"]]
        fixed = FLOW * running.sum(axis=1)
        trim = actions["trim"][:, 0]
        gust = self.np_random.normal(0, 0.01, self.num_envs)
        self.demand = 0.9 * self.demand + 0.1 * self.usual_demand + gust
        net_flow = fixed + trim - self.demand - self.leak
        self.pressure = self.pressure + PASCALS_PER_KG * SECONDS * net_flow
        self.time += 1
        energy = EUROS_PER_KG * SECONDS * (fixed + 1.5 * trim)
        euros = energy + 0.02 * np.abs(self.pressure - SETPOINT) / 1e4
        ended = np.full(self.num_envs, self.time == STEPS)
        observation, info = self._view()
        return observation, -self.rewarded * euros, np.zeros_like(ended), ended, info

    def _view(self) -> tuple[Any, dict]:
        sensors = {"pressure": self.pressure, "demand": self.demand}
        may_run = self.switched[-1] >= self.switched[-2]
        mask = np.stack([np.ones_like(may_run), may_run], axis=2).reshape(self.num_envs, 4)
        observation = {name: np.float32(self.observed * x[:, None]) for name, x in sensors.items()}
        return observation, {"action_mask": {"compressors": mask}}


class Recurrent(rl_agents.Encoder):
    """A GRU over the history, beside its newest step."""

    def __call__(self, observation: Mapping[str, Any]) -> Any:
        """(batch, 32 + the size of one step)"""
        vector = self.vector(observation)
        batch = vector.shape[0]
        spans = spans_of(tuple(math.prod(part.network_shape) for part in self.parts))
        parts = [F.reshape(vector[:, span], (batch, self.parts[0].frames, -1)) for span in spans]
        steps = F.transpose(F.concatenate(*parts, axis=2), (1, 0, 2))
        with self.scope:
            states, _ = PF.gru(steps, F.constant(0, (1, 1, batch, 32)))
        return F.concatenate(states[-1], steps[-1], axis=1)


def _train(keys: dict[str, Any], hook: Any = None) -> rl_agents.Policy:
    plant = {"env.id": "benchmarks.plants:CompressedAir", "env.history": 4, "eval.instance": "none"}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        return rl_agents.train("auto", {**plant, "run.dir": folder, **keys}, hook=hook)


def _mean_return(policy: rl_agents.Policy) -> float:
    with closing(LocalInstance(EnvMaker(policy.config.env), seed=0)) as env:
        episodes = evaluate(policy, env, EpisodesConfig(episodes=20, seed=1000))
    return scores_of(episodes)["return/evaluation"]


def units() -> None:
    """Print the return in euros of three seeds, for each scale of observations and rewards."""
    for observed, rewarded in [(1, 1), (1e-6, 1e6), (1e6, 1e-6)]:
        returns = []
        for seed in range(3):
            kwargs = {"observed": observed, "rewarded": rewarded}
            policy = _train(
                {"env.count": 32, "env.kwargs": kwargs, "run.steps": 700, "run.seed": seed}
            )
            returns.append(f"{_mean_return(policy) / rewarded:.3f}")
        print(f"Observations times {observed:g}, rewards times {rewarded:g}:", *returns, flush=True)


def copies() -> None:
    """Print the transitions per second of one copy and of 256, before updates and with them."""
    for count in (1, 256):
        times: dict[int, float] = {}

        def note_time(progress: rl_agents.Progress, times: dict[int, float] = times) -> None:
            times[progress.step] = time.perf_counter()

        _train({"env.count": count, "train.random_steps": 620, "run.steps": 800}, note_time)
        alone, learning = (
            count * (last - first) / (times[last] - times[first])
            for first, last in [(20, 620), (640, 800)]
        )
        print(f"{count} at a time: {alone:,.0f} a second, and {learning:,.0f} with updates")


def memory() -> None:
    """Print the returns of three seeds for each kind of memory, after about the same time."""
    kinds: dict[str, dict[str, Any]] = {
        "None": {"env.history": 1, "run.steps": 1050},
        "A history": {"run.steps": 870},
        "A GRU": {"model.encoder": Recurrent, "run.steps": 700},
    }
    for (kind, keys), seed in itertools.product(kinds.items(), range(3)):
        times: list[float] = []

        def note_time(_: rl_agents.Progress, times: list[float] = times) -> None:
            times.append(time.process_time())

        policy = _train({"env.count": 32, "run.seed": seed, **keys}, note_time)
        seconds = times[-1] - times[110]  # by then all is compiled
        print(f"{kind}, seed {seed}: {_mean_return(policy):.3f} after {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["units", "copies", "memory"])
    {"units": units, "copies": copies, "memory": memory}[parser.parse_args().measurement]()
