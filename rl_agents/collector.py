"""Step the training environments and fill the replay buffer. Open episodes survive a resume."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
from gymnasium.vector import VectorEnv

from nnabla_core import RunError
from nnabla_core.progress import warn
from nnabla_core.seeds import derived_seed
from rl_agents.replay import Replay

_MOST_WARNINGS = 10
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def not_finite(**values: np.ndarray | float) -> str:
    """The names of the values that hold NaN, or that float32 would make infinite."""
    return " and ".join(n for n, v in values.items() if not np.abs(v).max() <= _LARGEST_FLOAT32)


class Collector:
    """Every episode has a seed of its own, so that seed and its actions can play it again."""

    def __init__(self, envs: VectorEnv, replay: Replay, seed: int, patience: int) -> None:
        """The run ends once `patience` episodes in a row have been lost to a NaN."""
        self.envs, self.replay, self.seed, self.patience = envs, replay, seed, patience
        self.counts = Counter(steps=0, episodes=0, faults=0, faults_in_a_row=0, cuts=0)
        self.observations = np.zeros(envs.observation_space.shape or (), np.float32)
        self._seeds = np.zeros(envs.num_envs, np.int64)
        self._returns = np.zeros(envs.num_envs)
        self._actions: list[list[np.ndarray]] = [[] for _ in range(envs.num_envs)]

    def start(self) -> None:
        self._begin_episodes(np.ones(self.envs.num_envs, bool))

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """One step in each copy -> (which of their episodes ended, figures to log)."""
        actions = np.array(actions, np.float32)
        observations, rewards, terminated, truncated, _ = self.envs.step(actions)
        self.counts["steps"] += 1
        ended, returns = terminated | truncated, []
        for i, (action, reward, seen) in enumerate(zip(actions, rewards, observations)):
            if fault := not_finite(observation=seen, reward=reward, action=action):
                self._report(fault, i)
                ended[i] = True
                continue
            self.replay.add(i, self.observations[i], action, reward, seen, terminated[i])
            self._actions[i].append(action)
            self._returns[i] += reward
            if ended[i]:
                returns.append(self._returns[i])
                self.counts["faults_in_a_row"] = 0
        self.observations = observations
        self._begin_episodes(ended)
        return ended, self._figures(returns)

    def save(self) -> dict[str, np.ndarray]:
        saved = {f"counts/{name}": np.array(count) for name, count in self.counts.items()}
        saved.update({f"actions/{i}": np.array(a, np.float32) for i, a in enumerate(self._actions)})
        saved.update(seeds=self._seeds, returns=self._returns, observations=self.observations)
        return saved

    def restore(self, saved: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns which episodes had to be cut, because they did not play out as before."""
        self.counts = Counter({name: int(saved[f"counts/{name}"]) for name in self.counts})
        self._actions = [list(saved[f"actions/{i}"]) for i in range(self.envs.num_envs)]
        self._seeds = saved["seeds"].copy()
        cut = self._play_again()
        cut |= (self.observations != saved["observations"]).any(axis=1)
        cut |= self._returns != saved["returns"]
        if cut.any():
            self.counts["cuts"] += int(cut.sum())
            warn(
                "The environment is not deterministic given its seed, so this resume is not "
                f"exact: {cut.sum()} open episode(s) cut at step {self.counts['steps']}, and "
                "not marked terminal."
            )
            self._begin_episodes(cut)
        return cut

    def _play_again(self) -> np.ndarray:
        """Replay the open episodes, and return which of them ended early.

        The copies can only step together, so a shorter episode idles first and starts later.
        """
        longest = max(map(len, self._actions))
        starts = np.array([longest - len(actions) for actions in self._actions])
        ended_early = np.zeros(len(starts), bool)
        idle = np.zeros(self.envs.single_action_space.shape or (), np.float32)
        self._reset(~ended_early)
        for time in range(longest):
            actions = [a[time - t] if time >= t else idle for a, t in zip(self._actions, starts)]
            self.observations, rewards, terminated, truncated, _ = self.envs.step(np.stack(actions))
            self._returns += rewards
            ended_early |= (terminated | truncated) & (time >= starts)
            self._reset(terminated | truncated | (starts == time + 1))
        return ended_early

    def _begin_episodes(self, which: np.ndarray) -> None:
        while which.any():
            for i in np.flatnonzero(which):
                self.replay.end_episode(i)
                self._actions[i] = []
                self._seeds[i] = derived_seed(self.seed, "episode", self.counts["episodes"])
                self.counts["episodes"] += 1
            self._reset(which)
            which = ~np.isfinite(self.observations).all(axis=1)
            for i in np.flatnonzero(which):
                self._report("observation after a reset", i)

    def _reset(self, which: np.ndarray) -> None:
        if which.any():
            options = None if which.all() else {"reset_mask": which}
            self.observations, _ = self.envs.reset(seed=self._seeds.tolist(), options=options)
            self._returns[which] = 0

    def _report(self, fault: str, copy: int) -> None:
        self.counts.update(faults=1, faults_in_a_row=1)
        where = f" in copy {copy}" if self.envs.num_envs > 1 else ""
        problem = (
            f"The environment had a NaN or infinite {fault} at step {self.counts['steps']}{where} "
            f"(episode seed {self._seeds[copy]}, after {len(self._actions[copy])} good steps)."
        )
        if self.counts["faults_in_a_row"] >= self.patience:
            raise RunError(
                f"{problem} {self.patience} episodes in a row have ended so. Mend the "
                "environment, or raise run.max_skipped."
            )
        if self.counts["faults"] <= _MOST_WARNINGS:
            last = self.counts["faults"] == _MOST_WARNINGS
            more = " Further ones are only counted, as skipped/environment." if last else ""
            warn(f"{problem} It was not stored, and a new episode begins.{more}")

    def _figures(self, returns: list[float]) -> dict[str, float]:
        trouble = {"skipped/environment": "faults", "cut_on_resume": "cuts"}
        figures = {name: float(self.counts[n]) for name, n in trouble.items() if self.counts[n]}
        return {**figures, "return/training": float(np.mean(returns))} if returns else figures
