"""Race for a return in wall time: the preset `auto`, or SBX's SAC with one of two recipes.

Run it with the Python that has the contender. It prints a line of JSON at each evaluation.
The clock includes the contender's imports and compiling, and stops for the evaluations.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any, Callable

import gymnasium
import numpy as np

TARGETS = {"HalfCheetah-v5": 5000, "Hopper-v5": 1500}
"""The return that ends a race. `auto` was tuned on these and on Ant, and on no other of MuJoCo."""

_EPISODES = range(1000, 1010)  # their seeds
_FIRST_EPISODES = 2  # the others are played only at the end, or if one of these meets the target

Act = Callable[[np.ndarray], np.ndarray]


class Referee:
    """Evaluates a policy now and then, with the clock stopped, and says when to end."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.has_ended = False
        self._target = TARGETS.get(options.env, math.inf)
        self._env = gymnasium.make(options.env)
        self._due = 0.0
        self._plan_next(0)
        self._began = time.perf_counter()

    def share_done(self) -> float:
        """The share of the time that has been used."""
        return min((time.perf_counter() - self._began) / (60 * self.options.minutes), 1.0)

    def is_over(self, transitions: int, act: Act, is_last: bool = False) -> bool:
        """Whether the policy has reached the target, or the time is up."""
        seconds = time.perf_counter() - self._began
        is_last = is_last or self.share_done() == 1
        if seconds < self._due and not is_last:
            return False
        returns = self._play(act, _EPISODES[:_FIRST_EPISODES])
        if is_last or max(returns) >= self._target:
            returns += self._play(act, _EPISODES[_FIRST_EPISODES:])
        mean = float(np.mean(returns))
        run = {key: getattr(self.options, key) for key in ("contender", "env", "seed")}
        result = {"transitions": transitions, "seconds": round(seconds, 1), "return": round(mean)}
        print(json.dumps({**run, **result}), file=sys.__stdout__, flush=True)
        self._plan_next(seconds)
        self._began = time.perf_counter() - seconds
        self.has_ended = is_last or mean >= self._target
        return self.has_ended

    def _plan_next(self, seconds: float) -> None:
        """The time to a target is found to within 15%. A race without one needs only a curve."""
        self._due = max(1.15 * seconds, 15) if self.options.env in TARGETS else seconds + 50

    def _play(self, act: Act, seeds: Iterable[int]) -> list[float]:
        returns = []
        for seed in seeds:
            observation, _ = self._env.reset(seed=seed)
            total = 0.0
            ended = False
            while not ended:
                observation, reward, terminated, truncated, _ = self._env.step(act(observation))
                total += float(reward)
                ended = terminated or truncated
            returns.append(total)
        return returns


def train_auto(referee: Referee) -> None:
    """The preset `auto`, with its logs and checkpoints. Its run.minutes counts the evaluations."""
    import rl_agents

    options = referee.options
    transitions = 0

    def hook(progress: rl_agents.Progress) -> None:
        nonlocal transitions
        transitions = progress.step * progress.policy.config.env.count
        if referee.is_over(transitions, progress.policy.act):
            progress.stop()

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        run = {"run.dir": folder, "run.seed": options.seed, "run.minutes": options.minutes}
        keys = {**run, "env.id": options.env, "eval.instance": "none"}
        policy = rl_agents.train("auto", keys, hook=hook)
    if not referee.has_ended:
        referee.is_over(transitions, policy.act, is_last=True)


def train_sbx(referee: Referee) -> None:
    """sbx-wide has RL Baselines3 Zoo's settings. sbx-narrow has the sizes and rates of `auto`."""
    # SBX may keep its compiled programs too.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.expanduser("~/.cache/sbx-race"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    options = referee.options
    copies = 1
    recipe: dict[str, Any] = {"learning_starts": 10_000}
    if options.contender == "sbx-narrow":
        copies = 8
        recipe = {
            "policy_kwargs": {"net_arch": {"pi": [64, 64], "qf": [128, 128]}},
            "batch_size": 128,
            "learning_rate": lambda _: 0.002 * (1 - 0.9 * referee.share_done()),
            "tau": 0.02,
            "policy_delay": 2,
            "ent_coef": "auto_0.2",
            "learning_starts": 1000,
            "gradient_steps": 4,
            "n_steps": 2,
        }
    model = sbx.SAC("MlpPolicy", make_vec_env(options.env, copies), seed=options.seed, **recipe)

    def act(observation: np.ndarray) -> np.ndarray:
        return np.asarray(model.predict(observation, deterministic=True)[0])

    model.learn(10**9, callback=lambda *_: not referee.is_over(model.num_timesteps, act))


def main() -> None:
    """Train one contender on one seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=["auto", "sbx-narrow", "sbx-wide"])
    parser.add_argument("env")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=5, help="the rates fall over this time")
    options = parser.parse_args()
    train = train_auto if options.contender == "auto" else train_sbx
    train(Referee(options))  # before the library's import, which counts


if __name__ == "__main__":
    main()
