"""Play a policy on fixed seeds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from nnabla_core.progress import progress, warn
from rl_agents.collector import not_finite
from rl_agents.config import EpisodesConfig
from rl_agents.environments import FlatEnv
from rl_agents.policy import Policy

Ending = Literal["ended", "capped", "not finite"]


class Episode(NamedTuple):
    total_reward: float
    length: int
    ending: Ending


def play(policy: Policy, env: FlatEnv, seed: int, max_steps: int) -> Iterator[Episode]:
    """Yields the episode so far, after the reset and after each step.

    Until it has really ended, its ending is "capped".
    """
    observation, _ = env.reset(seed=seed)
    total, reward, ended = 0.0, 0.0, False
    for length in range(max_steps + 1):
        if length:
            observation, reward, terminated, truncated, _ = env.step(policy.act_flat(observation))
            ended = terminated or truncated
        if not_finite(observation=observation, reward=reward):
            yield Episode(total, length, "not finite")
            return
        total += reward
        yield Episode(total, length, "ended" if ended else "capped")
        if ended:
            return


def evaluate(
    policy: Policy, env: FlatEnv, config: EpisodesConfig, key_prefix: str = ""
) -> list[Episode]:
    """`key_prefix` is where the user finds these settings, for the messages."""
    seeds, episodes = range(config.seed, config.seed + config.episodes), []
    for seed in progress(seeds, "Evaluating", len(seeds)):
        *_, episode = play(policy, env, seed, config.max_steps)
        episodes.append(episode)
    if capped := sum(episode.ending == "capped" for episode in episodes):
        warn(
            f"{capped} of {len(episodes)} evaluation episodes had not ended, and were stopped at "
            f"the cap of {key_prefix}max_steps={config.max_steps}."
        )
    if broken := [(s, e) for s, e in zip(seeds, episodes) if e.ending == "not finite"]:
        warn(
            f"{len(broken)} of {len(episodes)} evaluation episodes were stopped by a NaN or "
            f"infinity from the environment, first at step {broken[0][1].length} with seed "
            f"{broken[0][0]}. Their returns count up to there."
        )
    return episodes


def mean_and_spread(episodes: list[Episode]) -> tuple[float, float]:
    returns = [episode.total_reward for episode in episodes]
    return float(np.mean(returns)), float(np.std(returns))
