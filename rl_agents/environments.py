"""Make Gymnasium environments that speak in flat vectors, or say why that cannot be done."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from nnabla_core import UserError
from rl_agents.config import EnvConfig
from rl_agents.spaces import Spaces


class FlatEnv(gym.Wrapper):
    """Gives float32 vectors and takes actions in [-1, 1]. Info is dropped: nothing reads it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.spaces = Spaces.of(env.observation_space, env.action_space)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.spaces.observation_size,))
        self.action_space = gym.spaces.Box(-1, 1, (self.spaces.action_size,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        observation, _ = self.env.reset(seed=seed)
        return self.spaces.flatten(observation), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, terminated, truncated, _ = self.env.step(
            self.spaces.to_environment(action)
        )
        reward = float(np.asarray(reward).item())
        return self.spaces.flatten(observation), reward, bool(terminated), bool(truncated), {}


def make_env(config: EnvConfig, **more_kwargs: Any) -> FlatEnv:
    env = _make(config, {**config.kwargs, **more_kwargs})
    try:
        return FlatEnv(env)
    except UserError as error:
        env.close()
        raise UserError(f"Cannot use env.id={config.id}: {error}") from None


def check_api(env: FlatEnv, config: EnvConfig) -> None:
    """Try a reset and a step, where an environment written for the old Gym would fail."""
    try:
        env.reset(seed=0)
        env.step(np.zeros(env.spaces.action_size, np.float32))
    except (TypeError, ValueError, AssertionError) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"env.id={config.id} failed in its first reset or step, at {place.filename}:"
            f"{place.lineno}: {str(error).rstrip('.')}. reset(seed=, options=) must return "
            "(observation, info), and step (observation, reward, terminated, truncated, info)."
        ) from error


def make_vector_env(config: EnvConfig) -> VectorEnv:
    """The caller resets each copy itself.

    Gymnasium's automatic resets take no seed, and either hide an episode's last observation
    or spend a step on the reset.
    """
    mode = AutoresetMode.DISABLED
    if config.processes:  # spawned, because a fork is not safe once XLA has threads
        workers = [partial(_make_in_worker, config, os.getpid())] * config.count
        return AsyncVectorEnv(workers, context="spawn", autoreset_mode=mode)
    return SyncVectorEnv([partial(make_env, config)] * config.count, autoreset_mode=mode)


def _make_in_worker(config: EnvConfig, trainer: int) -> FlatEnv:
    if os.getpid() != trainer:
        # Ctrl-C reaches every process, and the trainer needs its workers until it has saved.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return make_env(config)


def _make(config: EnvConfig, kwargs: dict[str, Any]) -> gym.Env:
    if ":" in config.id and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # a script has its own folder there, not the current one
    if config.time_limit is not None:
        kwargs = {**kwargs, "max_episode_steps": config.time_limit}
    try:
        return gym.make(config.id, **kwargs)
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        raise UserError(f"Cannot make env.id={config.id}. {_explain(error, config)}") from error


def _explain(error: Exception, config: EnvConfig) -> str:
    reason = str(error).split(" was raised from the environment creator")[0].rstrip(". ")
    if isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in reason.lower():
        return "It needs MuJoCo: pip install '.[mujoco]', or pip install 'gymnasium[mujoco]'."
    if isinstance(error, gym.error.UnregisteredEnv):
        return f"{reason}. For an environment of your own, write env.id=module:Id."
    if isinstance(error, ModuleNotFoundError):
        return f"{reason.split('. ')[0]}. Install it, or run from the folder that holds it."
    if isinstance(error, (gym.error.Error, ImportError)):
        return f"{reason}."
    if config.kwargs:
        return f"{reason}. Check env.kwargs, which is {config.kwargs}."
    return f"{reason}. Check the id (Name-v0 or module:Name-v0), and whether it needs env.kwargs."
