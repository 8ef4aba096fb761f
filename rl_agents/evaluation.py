"""The evaluations of a training run, and films of a policy."""

from __future__ import annotations

from contextlib import closing
from functools import partial

import numpy as np
from PIL import Image

from nnabla_core import Evaluation, UserError
from nnabla_core.io import warn
from rl_agents.config import AgentConfig
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.pool import Environments, evaluation_seed
from rl_agents.episodes import are_sound, play, scores_of, step_cap
from rl_agents.model import Policy
from rl_agents.verdict import Judge, advice, conclusion, traces_picture, verdict_table

FRAMES_PER_SECOND = 20


class TrainingEvaluator:
    """Plays the policy that is being trained."""

    def __init__(self, policy: Policy, environments: Environments, config: AgentConfig) -> None:
        self._policy = policy
        self._environments = environments
        self._config = config.eval
        self._judge = Judge(config.eval, config.watch.info, "eval.")
        # A film is one more episode, which a real machine is spared.
        self._is_filming = config.eval.gif and not environments.maker.config.real_time

    def evaluate(self, env: Instance, largest_value: float) -> Evaluation:
        """Play without noise in this instance. The merit is the mean return.

        `largest_value` is the most that a sound critic can estimate.
        """
        episodes = self._judge.play(self._policy, env, self._config.wants_verdict)
        scores = scores_of(episodes)
        merit = scores["return/evaluation"] if are_sound(episodes) else None
        pictures = self._pictures(env) if self._is_filming else {}
        tables = []
        verdict = {}
        if self._config.wants_verdict:
            verdict = self._judge.verdict(episodes, env)
            tables.append(verdict_table(verdict, "Verdict"))
            pictures["traces"] = traces_picture(verdict)
        if "baseline" in verdict:
            scores["return/baseline"] = float(np.mean(verdict["baseline"]["returns"]))
        steps = sum(episode.summary.length for episode in episodes)
        saturated = sum(episode.saturated for episode in episodes) / max(steps, 1)
        advise = partial(
            advice, largest_value=largest_value, saturated=saturated, verdict=conclusion(verdict)
        )
        return Evaluation(scores, pictures, merit, tables, advice=advise)

    def _pictures(self, env: Instance) -> dict[str, np.ndarray]:
        config = self._config
        environments = self._environments
        max_steps = step_cap(env, config)
        shoot = partial(film, seed=config.seed, max_steps=max_steps, seconds=5, side=250)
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
