"""Time how soon an agent reaches a return: the preset `auto`, or SAC in SB3 or SBX.

Run it with the Python that has the contender. It prints a line of JSON at each evaluation.
The clock is the processor's, so that other work does not count: hold it to one core with taskset.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any, Callable

import gymnasium
import numpy as np

# The return to reach, the steps between evaluations, and the steps that `auto` plans for.
TASKS = {
    "Pendulum-v1": (-175, 500, 6000),
    "HalfCheetah-v5": (5000, 5000, 100_000),
    "Hopper-v5": (1500, 5000, 100_000),
}
# What RL Baselines3 Zoo changes of SAC's defaults.
ZOO: dict[str, dict[str, Any]] = {
    "Pendulum-v1": {"learning_rate": 0.001},
    "HalfCheetah-v5": {"learning_starts": 10_000},
    "Hopper-v5": {"learning_starts": 10_000},
}
_EPISODES = range(1000, 1020)  # their seeds
_FIRST_EPISODES = 3  # the others are played only if these come near the target

Act = Callable[[np.ndarray], np.ndarray]


class Referee:
    """Evaluates a policy at regular steps, with the clock stopped, and says when to end."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.target, self.every, _ = TASKS[options.env]
        self.env = gymnasium.make(options.env)
        self.began = time.process_time()

    def is_over(self, step: int, act: Act) -> bool:
        """Whether the policy has reached the target, or the time is up."""
        seconds = time.process_time() - self.began
        is_late = seconds >= self.options.seconds
        if step % self.every and not is_late:
            return False
        returns = self._play(act, _EPISODES[:_FIRST_EPISODES])
        if is_late or max(returns) >= self.target:
            returns += self._play(act, _EPISODES[_FIRST_EPISODES:])
        mean = float(np.mean(returns))
        run = {key: getattr(self.options, key) for key in ("contender", "env", "seed")}
        line = {**run, "step": step, "seconds": round(seconds, 1), "return": round(mean, 1)}
        print(json.dumps(line), file=sys.__stdout__, flush=True)
        self.began = time.process_time() - seconds
        return is_late or mean >= self.target

    def _play(self, act: Act, seeds: Iterable[int]) -> list[float]:
        returns = []
        for seed in seeds:
            observation, _ = self.env.reset(seed=seed)
            total = 0.0
            ended = False
            while not ended:
                observation, reward, terminated, truncated, _ = self.env.step(act(observation))
                total += float(reward)
                ended = terminated or truncated
            returns.append(total)
        return returns


def train_ours(env: str, seed: int, referee: Referee) -> None:
    """The preset `auto`, with its logs and checkpoints."""
    import rl_agents

    def hook(progress: rl_agents.Progress) -> None:
        if referee.is_over(progress.step, lambda observation: progress.policy.act(observation)):
            progress.stop()

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        run = {"run.dir": folder, "run.seed": seed, "run.steps": TASKS[env][2]}
        rl_agents.train("auto", {**run, "env.id": env, "eval.instance": "none"}, hook=hook)


def train_peer(library: str, env: str, seed: int, referee: Referee) -> None:
    """That library's SAC."""
    model = importlib.import_module(library).SAC("MlpPolicy", env, seed=seed, **ZOO[env])

    def act(observation: np.ndarray) -> np.ndarray:
        return np.asarray(model.predict(observation, deterministic=True)[0])

    model.learn(10**7, callback=lambda *_: not referee.is_over(model.num_timesteps, act))


def main() -> None:
    """Train one contender on one seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=["auto", "stable_baselines3", "sbx"])
    parser.add_argument("env", choices=TASKS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=3600, help="give up after so long")
    options = parser.parse_args()
    referee = Referee(options)  # before the library's import, which counts
    if options.contender == "auto":
        train_ours(options.env, options.seed, referee)
    else:
        train_peer(options.contender, options.env, options.seed, referee)


if __name__ == "__main__":
    main()
