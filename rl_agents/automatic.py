"""The settings that the key `auto` chooses from the environment."""

from __future__ import annotations

import math
from typing import Any

from nnabla_core.io import say
from rl_agents.config import AgentConfig
from rl_agents.encoders.pixels import is_image
from rl_agents.environments.instance import Instance
from rl_agents.experience.hindsight import has_goals

_MOST_BUFFER_BYTES = 2 * 10**9  # each checkpoint holds the buffer too


def suited_to(env: Instance, config: AgentConfig) -> AgentConfig:
    """The config with the choices that suit this environment, for the keys that were not given."""
    choices = _choices(env, config)
    choices = {key: value for key, value in choices.items() if not config.was_given(key)}
    if choices:
        listed = " ".join(f"{key}={value}" for key, value in choices.items())
        say(f"Chosen for this environment: {listed}")
    return config.changed(choices)


def _choices(env: Instance, config: AgentConfig) -> dict[str, Any]:
    choices: dict[str, Any] = {}
    parts = env.spaces.parts
    frames = config.env.frames
    if env.spaces.actions.is_discrete:
        choices["algorithm"] = "sac_discrete"
    elif config.demonstrations.offline:
        choices["algorithm"] = "td3_bc"
    if any(map(is_image, parts)):
        choices["model.encoder"] = "pixels"
    if has_goals(env) and config.train.n_step == 1 and frames == 1:
        choices["her.strategy"] = "future"
    row_bytes = sum(math.prod(part.frame_shape(frames)) * part.dtype.itemsize for part in parts)
    if config.train.buffer_size * row_bytes > _MOST_BUFFER_BYTES:
        choices["train.buffer_size"] = _MOST_BUFFER_BYTES // row_bytes
    if config.env.count > 1:
        choices["train.updates"] = config.env.count * config.train.updates
    return choices
