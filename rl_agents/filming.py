"""Film one episode of a policy."""

from __future__ import annotations

import ctypes.util
import os
import sys
from contextlib import closing

import numpy as np
from PIL import Image

from nnabla_core import UserError
from rl_agents.config import EnvConfig
from rl_agents.environments import FlatEnv, make_env
from rl_agents.evaluation import play
from rl_agents.policy import Policy

FRAMES_PER_SECOND = 20


def check_can_draw(env: FlatEnv) -> None:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UserError("The environment cannot be drawn: it has no render mode 'rgb_array'.")


def film(
    policy: Policy, config: EnvConfig, seed: int, max_steps: int, seconds: int, side: int
) -> np.ndarray:
    """uint8 (frames, H, W, 3) of the episode's first `seconds`, at most `side` pixels a side."""
    with closing(make_env(config, render_mode="rgb_array")) as env:
        _draw_without_display(env)
        stride = max(round((env.metadata.get("render_fps") or 0) / FRAMES_PER_SECOND), 1)
        steps = min(max_steps, seconds * FRAMES_PER_SECOND * stride)
        moments = play(policy, env, seed, steps)
        return np.stack([_frame(env, side) for now in moments if now.length % stride == 0])


def _frame(env: FlatEnv, side: int) -> np.ndarray:
    try:
        picture = Image.fromarray(np.asarray(env.render(), np.uint8)).convert("RGB")
    except Exception as error:  # each graphics library has errors of its own
        raise UserError(
            f"The environment cannot be drawn ({type(error).__name__}: {error})."
        ) from error
    picture.thumbnail((side, side), Image.Resampling.BOX)
    return np.asarray(picture)


def _draw_without_display(env: FlatEnv) -> None:
    """On a server, pygame's default prints errors, and MuJoCo's may abort the whole process."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if hasattr(env.unwrapped, "mujoco_renderer") and "MUJOCO_GL" not in os.environ:
        found = [name for name in ("EGL", "OSMesa") if ctypes.util.find_library(name)]
        if not found:
            raise UserError("MuJoCo cannot draw without a display. Install libegl1 or libosmesa6.")
        os.environ["MUJOCO_GL"] = found[0].lower()
