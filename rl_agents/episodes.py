"""Play a policy or a controller on fixed seeds, without noise."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Callable, Literal

import numpy as np
from gymnasium.wrappers import TimeLimit

from nnabla_core.io import progress, warn
from rl_agents.config import EpisodesConfig
from rl_agents.controllers import Controller
from rl_agents.environments.instance import Instance, LocalInstance, Outcome
from rl_agents.environments.observations import Observation
from rl_agents.environments.spaces import is_finite
from rl_agents.environments.wrappers import chain_of
from rl_agents.experience.statistics import EpisodeSummary, success_rate
from rl_agents.model import Policy

_MOST_TRACED_ENTRIES = 128  # of one array. A larger one is an image
_AT_A_BOUND = 0.99
_USUAL_MAX_STEPS = 10_000


@dataclass
class Episode:
    """One episode played without noise, and how it stopped."""

    seed: int
    summary: EpisodeSummary = field(default_factory=EpisodeSummary)
    ending: Literal["ended", "capped", "not finite"] = "not finite"
    saturated: float = 0.0
    """The sum over the steps of the share of continuous actions that lay at a bound."""
    trace: list[dict[str, float]] = field(default_factory=list)
    """For each step, its action and the observation, reward and info that followed, by name."""


def transitions(
    player: Policy | Controller, env: Instance, observation: Observation, keep_info: bool = False
) -> Iterator[tuple[Observation, np.ndarray, Outcome]]:
    """(observation, flat action, outcome) for each step after a reset, until the end or a NaN."""
    act = player.flat_action if isinstance(player, Policy) else player.begin(env)
    while is_finite(*observation.values()):
        action = act(observation)
        outcome = env.call(LocalInstance.step, action, keep_info)
        if not is_finite(outcome.reward, *outcome.observation.values()):
            return
        yield observation, action, outcome
        if outcome.ended:
            return
        observation = outcome.observation


def play(
    player: Policy | Controller,
    env: Instance,
    seed: int,
    max_steps: int,
    watch: Callable[[int], None] = lambda _: None,
    is_traced: Callable[[str], bool] | None = None,
) -> Episode:
    """Play one episode. `watch` is called with the steps so far, after the reset and each step."""
    episode = Episode(seed)
    observation = env.reset(seed)
    if is_finite(*observation.values()):
        watch(0)
    continuous = env.spaces.actions.continuous
    for _, action, outcome in itertools.islice(transitions(player, env, observation), max_steps):
        episode.summary.add(outcome)
        if continuous:
            episode.saturated += (
                np.count_nonzero(abs(action[:continuous]) > _AT_A_BOUND) / continuous
            )
        if is_traced is not None:
            numbers = _numbers(env, action, outcome)
            episode.trace.append({name: x for name, x in numbers.items() if is_traced(name)})
        watch(episode.summary.length)
        if outcome.ended:
            episode.ending = "ended"
        elif episode.summary.length == max_steps:
            episode.ending = "capped"
    return episode


def step_cap(env: Instance, config: EpisodesConfig) -> int:
    """The step at which an evaluation episode is stopped."""
    return config.max_steps or max(_USUAL_MAX_STEPS, env.call(_time_limit))


def _time_limit(instance: LocalInstance) -> int:
    """The steps after which the environment truncates an episode, or 0 if it is not known to."""
    limits = [link for link in chain_of(instance.env) if isinstance(link, TimeLimit)]
    return min((limit._max_episode_steps for limit in limits), default=0)


def evaluate(
    player: Policy | Controller,
    env: Instance,
    config: EpisodesConfig,
    key_prefix: str = "",
    traced: Collection[str] | None = None,
) -> list[Episode]:
    """Play the episodes. `key_prefix` is where the user finds these settings, for messages.

    With `traced`, the first episode traces all its numbers, and the others those of these names.
    """
    seeds = range(config.seed, config.seed + config.episodes)
    max_steps = step_cap(env, config)
    episodes = []
    for seed in progress(seeds, "Evaluating", len(seeds)):
        is_traced: Callable[[str], bool] | None = traced.__contains__ if traced else None
        if traced is not None and seed == config.seed:
            is_traced = bool
        episodes.append(play(player, env, seed, max_steps, is_traced=is_traced))
    capped = [episode for episode in episodes if episode.ending == "capped"]
    if capped:
        warn(
            f"{len(capped)} of {len(episodes)} evaluation episodes had not ended, and were "
            f"stopped at the cap of {key_prefix}max_steps={max_steps}."
        )
    broken = [episode for episode in episodes if episode.ending == "not finite"]
    if broken:
        warn(
            f"{len(broken)} of {len(episodes)} evaluation episodes were stopped by a NaN or "
            f"infinity from the environment, first with seed {broken[0].seed} after "
            f"{broken[0].summary.length} good steps. Their returns count up to there."
        )
    return episodes


def are_sound(episodes: list[Episode]) -> bool:
    """Whether none was cut short by a NaN, after which its return could beat an honest one."""
    return all(episode.ending != "not finite" for episode in episodes)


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


def _numbers(env: Instance, action: np.ndarray, outcome: Outcome) -> dict[str, float]:
    observation, _ = env.call(LocalInstance.latest)
    return {
        **dict(_entries("action", env.spaces.to_environment(action))),
        **dict(_entries("observation", observation)),
        "reward": outcome.own_reward,
        **outcome.numbers,
    }


def _entries(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """The numbers in an observation or an action, named as in observation/room or action[1]."""
    if isinstance(value, (Mapping, tuple)):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(f"{name}/{key}", member)
    elif np.asarray(value).dtype.kind in "biuf" and np.size(value) <= _MOST_TRACED_ENTRIES:
        for index, number in enumerate(np.ravel(value).tolist()):
            yield name if np.size(value) == 1 else f"{name}[{index}]", float(number)
