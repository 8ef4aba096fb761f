"""Play a policy on fixed seeds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Literal

import numpy as np

from nnabla_core.io import progress, warn
from rl_agents.config import EpisodesConfig
from rl_agents.environments.instance import Instance
from rl_agents.environments.spaces import is_finite
from rl_agents.experience.statistics import EpisodeSummary, success_rate
from rl_agents.model import Policy


@dataclass
class Episode:
    """One episode played without noise, and how it stopped."""

    seed: int
    summary: EpisodeSummary = field(default_factory=EpisodeSummary)
    ending: Literal["ended", "capped", "not finite"] = "not finite"


def play(
    policy: Policy,
    env: Instance,
    seed: int,
    max_steps: int,
    watch: Callable[[int], None] = lambda _: None,
) -> Episode:
    """Play one episode. `watch` is called with the steps so far, after the reset and each step."""
    episode = Episode(seed)
    observation = env.reset(seed)
    if not is_finite(*observation.values()):
        return episode
    watch(0)
    for length in range(1, max_steps + 1):
        outcome = env.step(policy.act_flat(env.spaces.join(observation)))
        observation = outcome.observation
        if not is_finite(outcome.reward, *observation.values()):
            return episode
        episode.summary.add(outcome)
        watch(length)
        if outcome.ended:
            episode.ending = "ended"
            return episode
    episode.ending = "capped"
    return episode


def evaluate(
    policy: Policy, env: Instance, config: EpisodesConfig, key_prefix: str = ""
) -> list[Episode]:
    """Play the episodes. `key_prefix` is where the user finds these settings, for messages."""
    seeds = range(config.seed, config.seed + config.episodes)
    episodes = [
        play(policy, env, seed, config.max_steps)
        for seed in progress(seeds, "Evaluating", len(seeds))
    ]
    capped = [episode for episode in episodes if episode.ending == "capped"]
    if capped:
        warn(
            f"{len(capped)} of {len(episodes)} evaluation episodes had not ended, and were "
            f"stopped at the cap of {key_prefix}max_steps={config.max_steps}."
        )
    broken = [episode for episode in episodes if episode.ending == "not finite"]
    if broken:
        warn(
            f"{len(broken)} of {len(episodes)} evaluation episodes were stopped by a NaN or "
            f"infinity from the environment, first with seed {broken[0].seed} after "
            f"{broken[0].summary.length} good steps. Their returns count up to there."
        )
    return episodes


def scores_of(episodes: list[Episode]) -> dict[str, float]:
    """The mean and standard deviation of the return, the mean length, and any success rate."""
    summaries = [episode.summary for episode in episodes]
    returns = [summary.total_reward for summary in summaries]
    scores = {
        "return/evaluation": float(np.mean(returns)),
        "return_spread": float(np.std(returns)),
        "length/evaluation": float(np.mean([summary.length for summary in summaries])),
    }
    rate = success_rate([summary.success for summary in summaries])
    return scores if rate is None else {**scores, "success/evaluation": rate}
