"""Play a policy on fixed seeds: its scores, and a film."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Callable, Literal

import numpy as np
from PIL import Image

from nnabla_core import Evaluation, UserError
from nnabla_core.io import progress, warn
from rl_agents.config import EpisodesConfig, EvalConfig
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.pool import Environments, evaluation_seed
from rl_agents.environments.spaces import is_finite
from rl_agents.experience.statistics import EpisodeSummary, success_rate
from rl_agents.model import Policy

FRAMES_PER_SECOND = 20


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
        outcome = env.step(policy.flat_action(observation))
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


class TrainingEvaluator:
    """Plays the policy that is being trained."""

    def __init__(self, policy: Policy, environments: Environments, config: EvalConfig) -> None:
        self._policy = policy
        self._environments = environments
        self._config = config
        # A film is one more episode, which a real machine is spared.
        self._is_filming = config.gif and not environments.maker.config.real_time

    def evaluate(self, env: Instance) -> Evaluation:
        """Play without noise in this instance. The merit is the mean return."""
        episodes = evaluate(self._policy, env, self._config, key_prefix="eval.")
        scores = scores_of(episodes)
        # A return that a NaN cut short could beat an honest one.
        is_sound = all(episode.ending != "not finite" for episode in episodes)
        merit = scores["return/evaluation"] if is_sound else None
        return Evaluation(scores, self._pictures(env) if self._is_filming else {}, merit)

    def _pictures(self, env: Instance) -> dict[str, np.ndarray]:
        config = self._config
        environments = self._environments
        shoot = partial(film, seed=config.seed, max_steps=config.max_steps, seconds=5, side=250)
        try:
            check_can_draw(env)
            render_mode, _ = env.call(LocalInstance.drawing)
            if environments.evaluates_in_training or render_mode == "rgb_array":
                return {"episode": shoot(self._policy, env)}
            with open_for_filming(environments.maker, environments.seed) as drawing:
                return {"episode": shoot(self._policy, drawing)}
        except UserError as error:
            warn(f"{error} Training goes on without GIFs; eval.gif=false skips the attempt.")
            self._is_filming = False
            return {}


def check_can_draw(env: Instance) -> None:
    """Refuse an environment that offers no frames."""
    _, metadata = env.call(LocalInstance.drawing)
    if "rgb_array" not in metadata.get("render_modes", ()):
        raise UserError("The environment cannot be drawn: it has no render mode 'rgb_array'.")


def film(
    policy: Policy, env: Instance, seed: int, max_steps: int, seconds: int, side: int
) -> np.ndarray:
    """uint8 (frames, H, W, 3) of the episode's first `seconds`, at most `side` pixels a side."""
    render_mode, metadata = env.call(LocalInstance.drawing)
    if render_mode != "rgb_array":
        raise UserError(
            "The environment cannot be drawn in its one instance, unless that is made with "
            "render_mode=rgb_array."
        )
    steps_per_second = metadata.get("render_fps") or 0
    stride = max(round(steps_per_second / FRAMES_PER_SECOND), 1)
    frames = []

    def watch(length: int) -> None:
        if length % stride == 0:
            frames.append(_frame(env, side))

    play(policy, env, seed, min(max_steps, seconds * FRAMES_PER_SECOND * stride), watch)
    if not frames:
        raise UserError("The environment cannot be drawn: its first observation is not finite.")
    return np.stack(frames)


def open_for_filming(maker: EnvMaker, run_seed: int) -> closing[LocalInstance]:
    """A new instance that draws its frames."""
    try:
        return closing(LocalInstance(maker, evaluation_seed(run_seed), render_mode="rgb_array"))
    except Exception as error:  # each simulator has errors of its own
        raise _cannot_draw(error) from error


def _frame(env: Instance, side: int) -> np.ndarray:
    try:
        drawn = env.call(LocalInstance.render)
        picture = Image.fromarray(np.asarray(drawn, np.uint8)).convert("RGB")
    except Exception as error:  # each graphics library has errors of its own
        raise _cannot_draw(error) from error
    picture.thumbnail((side, side), Image.Resampling.BOX)
    return np.asarray(picture)


def _cannot_draw(error: Exception) -> UserError:
    return UserError(f"The environment cannot be drawn ({type(error).__name__}: {error}).")
