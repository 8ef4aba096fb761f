"""Film one episode of a policy."""

from __future__ import annotations

from contextlib import closing
from operator import methodcaller

import numpy as np
from PIL import Image

from nnabla_core import UserError
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.pool import evaluation_seed
from rl_agents.evaluation import play
from rl_agents.model import Policy

FRAMES_PER_SECOND = 20


def check_can_draw(env: Instance) -> None:
    """Refuse an environment that offers no frames."""
    if "rgb_array" not in env.attribute("metadata").get("render_modes", ()):
        raise UserError("The environment cannot be drawn: it has no render mode 'rgb_array'.")


def film(
    policy: Policy, env: Instance, seed: int, max_steps: int, seconds: int, side: int
) -> np.ndarray:
    """uint8 (frames, H, W, 3) of the episode's first `seconds`, at most `side` pixels a side."""
    if env.attribute("render_mode") != "rgb_array":
        raise UserError(
            "The environment cannot be drawn in its one instance, unless that is made with "
            "render_mode=rgb_array."
        )
    steps_per_second = env.attribute("metadata").get("render_fps") or 0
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
        drawn = env.apply(methodcaller("render"))
        picture = Image.fromarray(np.asarray(drawn, np.uint8)).convert("RGB")
    except Exception as error:  # each graphics library has errors of its own
        raise _cannot_draw(error) from error
    picture.thumbnail((side, side), Image.Resampling.BOX)
    return np.asarray(picture)


def _cannot_draw(error: Exception) -> UserError:
    return UserError(f"The environment cannot be drawn ({type(error).__name__}: {error}).")
