"""The train command, and the same from Python."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nnabla_core import Command, fit
from nnabla_core.io import warn
from nnabla_core.run import ConfigSource, Overrides, begun_run, train_model
from rl_agents.automatic import suited_to
from rl_agents.config import AgentConfig
from rl_agents.environments.making import GivenEnv
from rl_agents.hooks import Hook, HookCaller
from rl_agents.model import load
from rl_agents.training import AgentTask, open_environments


def train_run(config: AgentConfig, env: GivenEnv | None = None, hook: Hook | None = None) -> Path:
    """Train or resume, and return the run's folder."""
    if env is not None and not config.was_given("env.id"):
        config = config.changed({"env.id": None})  # or `evaluate` would play the preset's
    caller = HookCaller(hook)
    with closing(open_environments(config, env)) as environments:
        if config.auto and begun_run(config) is None:
            config = suited_to(environments.copies[0], config)
        random_steps = config.train.random_steps
        is_too_short = config.run.minutes is None and config.run.steps <= random_steps
        if is_too_short and not config.demonstrations.offline:
            warn(f"All steps lie within train.random_steps={random_steps}: nothing is learned.")
        folder = fit(config, partial(AgentTask, environments, hook=caller))
    caller.raise_any_error()  # of the last iteration
    return folder


TRAIN = Command(train_run, AgentConfig, "Train an agent, or resume.", preset="sac/pendulum")


def train(
    config: ConfigSource = None,
    overrides: Overrides = (),
    env: GivenEnv | None = None,
    hook: Hook | None = None,
) -> Any:
    """Train an agent or resume, from a preset or file and a dict of keys, and return its `Policy`.

    `env` is a Gymnasium environment, or a function that makes one, in place of env.id. `hook` is
    called with a `Progress` after each iteration. An `AgentConfig` without overrides gives the
    run's folder instead of the policy.
    """
    command = replace(TRAIN, action=partial(train_run, env=env, hook=hook))
    return train_model(command, config, overrides, load)
