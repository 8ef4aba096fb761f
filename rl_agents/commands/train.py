"""The train command, and the same from Python."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core import Command, fit
from nnabla_core.io import warn
from nnabla_core.run import (
    Choices,
    ConfigSource,
    Overrides,
    source_run,
    train_model,
    with_choices,
    with_inherited,
)
from rl_agents.algorithms.base import USUAL_ALGORITHMS
from rl_agents.config import AgentConfig
from rl_agents.encoders import is_image
from rl_agents.environments.instance import USUAL_MASK, LocalInstance
from rl_agents.environments.making import GivenEnv
from rl_agents.environments.observations import Part
from rl_agents.environments.pool import Environments
from rl_agents.experience.hindsight import has_goals
from rl_agents.hooks import Hook, HookCaller
from rl_agents.model import Policy, load
from rl_agents.training import AgentTask, open_environments

_MOST_BUFFER_BYTES = 2 * 10**9  # each checkpoint holds the buffer too
_MANY_COPIES = 64
_MOST_UPDATES = 8  # for each step of a VectorEnv. More would leave too few steps for whole episodes


def train_run(config: AgentConfig, env: GivenEnv | None = None, hook: Hook | None = None) -> Path:
    """Train or resume, and return the run's folder."""
    if env is not None and not config.was_given("env.id"):
        config = config.changed({"env.id": None})  # or `evaluate` would play the preset's
    if source := source_run(config):
        config = with_inherited(config, _network_keys(source.settings(AgentConfig)))
    caller = HookCaller(hook)
    with ExitStack() as opened:
        environments = open_environments(config, env)
        opened.callback(environments.close)
        if environments.vector is not None:
            config = config.changed({"env.count": environments.vector.count})
        if config.auto:
            config = with_choices(config, partial(_choose, environments))
        if config.env.mask != environments.maker.config.mask:  # auto has found one
            opened.close()
            environments = open_environments(config, env)
            opened.callback(environments.close)
        random_steps = config.train.random_steps
        is_too_short = config.run.minutes is None and config.run.steps <= random_steps
        if is_too_short and not config.demonstrations.offline:
            warn(f"All steps lie within train.random_steps={random_steps}: nothing is learned.")
        folder = fit(config, partial(AgentTask, environments, hook=caller))
    caller.raise_any_error()  # of the last iteration
    return folder


def _network_keys(source: AgentConfig) -> dict[str, Any]:
    """The keys that decide what the weights of a run mean."""
    return {
        "env.frames": source.env.frames,
        "env.history": source.env.history,
        "model.widths": source.model.widths,
        "model.critic_widths": source.model.critic_widths,
        "model.normalise": source.model.normalise,
        "model.encoder": source.model.encoder,
    }


def _choose(environments: Environments, choices: Choices[AgentConfig]) -> None:
    """What the key `auto` makes of an environment."""
    config = choices.config
    env = environments.copies[0]
    parts = env.spaces.parts
    kind = env.spaces.actions.kind
    if kind != "continuous":
        choices.choose({"algorithm": USUAL_ALGORITHMS[kind]}, f"the actions are {kind}")
        _, info = (environments.evaluation or env).call(LocalInstance.latest)
        if USUAL_MASK in info and config.demonstrations.path is None:
            choices.choose({"env.mask": USUAL_MASK}, "info has that key")
    elif config.demonstrations.offline:
        choices.choose({"algorithm": "td3_bc"}, "it learns from demonstrations alone")
    if any(map(_is_surely_an_image, parts)) and config.run.init_from is None:
        choices.choose({"model.encoder": "pixels"}, "the observation has an image")
    if has_goals(env) and config.has_single_steps:
        choices.choose({"her.strategy": "future"}, "the environment has goals")
    row_bytes = sum(math.prod(part.frame_shape) * part.dtype.itemsize for part in parts)
    if config.train.buffer_size * row_bytes > _MOST_BUFFER_BYTES:
        size = _MOST_BUFFER_BYTES // row_bytes
        choices.choose({"train.buffer_size": size}, f"an observation takes {row_bytes:,} bytes")
    if environments.vector is not None:
        count = config.env.count
        keys = {
            "train.batch_size": config.train.batch_size * (2 if count >= _MANY_COPIES else 1),
            "train.updates": config.train.updates * min(count, _MOST_UPDATES),
            "train.random_steps": min(
                config.train.random_steps, max(config.train.random_steps // count, 100)
            ),
        }
        choices.choose(keys, f"a VectorEnv of {count} copies has more steps than updates can use")
    elif config.env.count > 1:
        updates = config.env.count * config.train.updates
        choices.choose({"train.updates": updates}, "one for each copy of the environment")


def _is_surely_an_image(part: Part) -> bool:
    """A matrix of floats may as well be a table, so that needs an axis of colours."""
    return is_image(part) and len(part.frame_shape) >= (2 if part.dtype == np.uint8 else 3)


TRAIN = Command(train_run, AgentConfig, "Train an agent, or resume.", preset="sac/pendulum")


def train(
    config: ConfigSource = None,
    overrides: Overrides = (),
    env: GivenEnv | None = None,
    hook: Hook | None = None,
) -> Policy:
    """Train an agent or resume, from a preset or file and a dict of keys, and return its `Policy`.

    `env` is a Gymnasium Env or VectorEnv, or a function that makes one, in place of env.id. `hook`
    is called with a `Progress` after each iteration.
    """
    command = replace(TRAIN, action=partial(train_run, env=env, hook=hook))
    return train_model(command, config, overrides, load)
