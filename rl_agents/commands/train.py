"""The train command, and the same from Python."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
from rl_agents.algorithms.tqc import TqcSingle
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
_KINDS_OF_SAC = {"sac", "tqc", "tqc_single", "xqc"}  # they differ only in their critics
_MOST_INPUTS_FOR_ONE_CRITIC = 64
_QUICK_COPIES = 8
_MANY_COPIES = 64
_MOST_UPDATES = 8  # for each step of a VectorEnv. More would leave too few steps for whole episodes


def train_run(config: AgentConfig, env: GivenEnv | None = None, hook: Hook | None = None) -> Path:
    """Train or resume, and return the run's folder."""
    if env is not None and not config.was_given("env.id"):
        config = config.changed({"env.id": None})  # or `evaluate` would play the preset's
    if source := source_run(config):
        config = with_inherited(config, _network_keys(source.settings(AgentConfig), config))
    caller = HookCaller(hook)
    with ExitStack() as opened:
        environments = open_environments(config, env)
        opened.callback(environments.close)
        if environments.vector is not None:
            config = config.changed({"env.count": environments.vector.count})
        opened_as = config.env
        if config.auto:
            config = with_choices(config, partial(_choose, environments))
        if config.env != opened_as:  # auto has found a mask, or wants more copies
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


def _network_keys(source: AgentConfig, config: AgentConfig) -> dict[str, Any]:
    """The keys that decide what the weights of the source mean."""
    keys: dict[str, Any] = {
        "env.frames": source.env.frames,
        "env.history": source.env.history,
        "model.widths": source.model.widths,
        "model.critic_widths": source.model.critic_widths,
        "model.layer_norm": source.model.layer_norm,
        "model.normalise": source.model.normalise,
        "model.encoder": source.model.encoder,
    }
    names = {source.algorithm.name, config.algorithm.name}
    if len(names) == 2 and names <= _KINDS_OF_SAC and not config.was_given("algorithm"):
        keys["algorithm"] = source.algorithm
    return keys


def _choose(environments: Environments, choices: Choices[AgentConfig]) -> None:
    """What the key `auto` makes of an environment."""
    config = choices.config
    env = environments.copies[0]
    parts = env.spaces.parts
    kind = env.spaces.actions.kind
    if kind != "continuous":
        choices.choose({"algorithm": USUAL_ALGORITHMS[kind]}, f"the actions are {kind}")
        if kind == "Discrete" and config.run.init_from is None:
            choices.choose({"model.layer_norm": True}, "that steadies the critics of choices")
        _, info = (environments.evaluation or env).call(LocalInstance.latest)
        if USUAL_MASK in info and config.demonstrations.path is None:
            choices.choose({"env.mask": USUAL_MASK}, "info has that key")
    elif config.demonstrations.offline:
        choices.choose({"algorithm": "td3_bc"}, "it learns from demonstrations alone")
    elif not config.was_given("algorithm") and config.run.init_from is None:
        _choose_critics(parts, choices)
    if any(map(_is_surely_an_image, parts)) and config.run.init_from is None:
        choices.choose({"model.encoder": "pixels"}, "the observation has an image")
    if has_goals(env) and config.has_single_steps:
        choices.choose({"her.strategy": "future"}, "the environment has goals")
    row_bytes = sum(math.prod(part.frame_shape) * part.dtype.itemsize for part in parts)
    if config.train.buffer_size * row_bytes > _MOST_BUFFER_BYTES:
        size = _MOST_BUFFER_BYTES // row_bytes
        choices.choose({"train.buffer_size": size}, f"an observation takes {row_bytes:,} bytes")
    _choose_pace(environments, choices)


def _choose_critics(parts: Sequence[Part], choices: Choices[AgentConfig]) -> None:
    """With many inputs, an actor finds where a single critic errs upward. A twin prevents that."""
    inputs = sum(math.prod(part.network_shape) for part in parts if not _is_surely_an_image(part))
    if _has_one_critic(choices.config) and inputs > _MOST_INPUTS_FOR_ONE_CRITIC:
        keys = {"algorithm": "sac", "algorithm.delay": 2, "algorithm.temperature": 0.2}
        choices.choose(keys, f"an observation of {inputs:,} numbers needs twin critics")


def _has_one_critic(config: AgentConfig) -> bool:
    return isinstance(config.algorithm, TqcSingle.Config)


def _choose_pace(environments: Environments, choices: Choices[AgentConfig]) -> None:
    """The copies of the environment, and the updates for each of their steps."""
    config = choices.so_far()
    train = config.train
    count = config.env.count
    if environments.vector is not None:
        keys = {
            "train.batch_size": train.batch_size * (2 if count >= _MANY_COPIES else 1),
            "train.updates": train.updates * min(count, _MOST_UPDATES),
            "train.random_steps": min(train.random_steps, max(train.random_steps // count, 100)),
        }
        choices.choose(keys, f"a VectorEnv of {count} copies has more steps than updates can use")
    elif count > 1:
        updates = count * train.updates
        choices.choose({"train.updates": updates}, "one for each copy of the environment")
    elif _may_add_copies(config) and environments.suits_copies(_QUICK_COPIES):
        if _has_one_critic(config):
            longer = {"algorithm.temperature": 1, "train.random_steps": train.random_steps // 2}
            choices.choose(longer, "steps are cheap, and exploring for longer avoids poor habits")
        keys = {
            "env.count": _QUICK_COPIES,
            "train.updates": train.updates * _QUICK_COPIES // 2,
            "train.random_steps": train.random_steps // _QUICK_COPIES,
        }
        choices.choose(keys, "the environment is quick, so its copies can step during the updates")
        if config.her.strategy == "none":
            choices.choose({"train.n_step": 2}, "rewards then reach earlier steps in fewer updates")


def _may_add_copies(config: AgentConfig) -> bool:
    """Copies change what an iteration is, so the user must have counted nothing in iterations."""
    counted = ("env.count", "train.updates", "train.update_every", "train.random_steps")
    if config.run.minutes is None or any(map(config.was_given, counted)):
        return False
    has_room = config.train.buffer_size >= 2 * _QUICK_COPIES
    return has_room and config.model.encoder.name == "flat" and not config.demonstrations.offline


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
