"""Make the Gymnasium environment that the settings name, or say why that cannot be done."""

from __future__ import annotations

import ctypes.util
import os
import sys
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Union

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from nnabla_core import UserError
from nnabla_core.config import trusted_module
from rl_agents.config import EnvConfig
from rl_agents.environments import synthetic  # noqa: F401  (so that its runs need no trust=)
from rl_agents.environments.arguments import unpacked
from rl_agents.environments.spaces import Spaces
from rl_agents.environments.vector import OneCopy
from rl_agents.environments.wrappers import chain_of, find_wrappers, with_time_limit, wrapped

GivenEnv = Union[gym.Env, VectorEnv, Callable[..., Union[gym.Env, VectorEnv]]]

_MISTAKES = (gym.error.Error, ImportError, TypeError, ValueError, AssertionError)


class EnvMaker:
    """Makes instances of one environment.

    The id is looked up once, here, so a worker process needs no registration of its own.
    """

    def __init__(
        self,
        config: EnvConfig,
        given: GivenEnv | None = None,
        trained: Spaces | None = None,
        may_differ: bool = False,
    ) -> None:
        """`given` is an environment or a factory from Python, which takes the place of env.id.

        `trained` are the spaces of the policy that will act in the environment, if there is one.
        With `may_differ`, it is only a start, so the environment may have other parts.
        """
        self.trained = trained
        self.may_differ = may_differ
        self.config = config
        self.name = f"env.id={config.id}" if given is None else "the environment that was given"
        self.has_one_instance = isinstance(given, (gym.Env, VectorEnv))
        self._given_chain = chain_of(given) if isinstance(given, gym.Env) else []
        self._wrappers = find_wrappers(config, has_policy=trained is not None)
        self._create: Callable[..., gym.Env]
        self._takes_count = False
        if given is not None:
            self._create = partial(_created, _factory(given, config), config.time_limit)
            return
        if config.id is None:
            raise UserError(
                "env.id is empty, as in a run that was given its environment from Python. Set "
                "env.id, or call train(env=...) again."
            )
        try:
            self._create, self._takes_count = _creator(config.id, config)
        except _MISTAKES as error:
            raise self._refusal(error) from error

    def make(self, copies: int = 1, **more_kwargs: Any) -> gym.Env:
        """A new instance, inside its wrappers. A vector entry point makes it with `copies`."""
        kwargs = unpacked(self.config.kwargs)
        if self._takes_count:
            if "num_envs" in kwargs:
                raise UserError("Give the number of copies as env.count, not env.kwargs.num_envs.")
            kwargs["num_envs"] = copies
        try:
            env = self._create(**{**kwargs, **more_kwargs})
        except _MISTAKES as error:
            raise self._refusal(error) from error
        try:
            config = self.config
            is_special = (
                config.wrappers or config.frames > 1 or config.processes or config.real_time
            )
            if is_special and isinstance(env.unwrapped, OneCopy):
                raise UserError(
                    "env.wrappers, env.frames, env.processes and env.real_time cannot apply to a "
                    "VectorEnv. Leave them out, or wrap its copies where they are made."
                )
            if env.render_mode == "rgb_array":
                _draw_without_display(env)
            return wrapped(env, self._wrappers, self.config.frames)
        except BaseException:
            self.release(env)
            raise

    def release(self, env: gym.Env) -> None:
        """Close an instance, or put the user's own object back inside its original wrappers."""
        for outer, inner in zip(self._given_chain, self._given_chain[1:]):
            outer.env = inner
        if not self.has_one_instance:
            env.close()

    def _refusal(self, error: Exception) -> UserError:
        return UserError(f"Cannot make {self.name}. {_explain(error, self.config)}")


def _creator(env_id: str, config: EnvConfig) -> tuple[Callable[..., gym.Env], bool]:
    """(what makes the environment from keyword arguments; whether num_envs is among them)

    A registered id comes before a class.
    """
    time_limit = config.time_limit
    module_name, colon, name = env_id.rpartition(":")
    module = None
    if colon:
        if not module_name or ":" in module_name:
            raise ValueError(f"'{module_name}' is no module's name")
        module = trusted_module(module_name, "env.id")
        if os.getcwd() not in sys.path:  # for its entry points, and for the workers
            sys.path.append(os.getcwd())
    namespace, bare_name, version = parse_env_id(name)
    if version is None:
        version = find_highest_version(namespace, bare_name)
    full_id = get_env_id(namespace, bare_name, version)
    if module is None or full_id in gym.registry or not hasattr(module, name):
        spec = gym.spec(full_id)
        if spec.entry_point is not None and not config.vectorised:
            return partial(gym.make, spec, max_episode_steps=time_limit), False
        if time_limit and spec.max_episode_steps:
            spec = replace(spec, max_episode_steps=time_limit)
        create = partial(gym.make_vec, spec, vectorization_mode="vector_entry_point")
        return partial(_created, create, time_limit), True

    env_type = getattr(module, name)
    # A checkpoint supplies this name and the arguments, so it must not reach just any function.
    if not (isinstance(env_type, type) and issubclass(env_type, (gym.Env, VectorEnv))):
        raise gym.error.Error(
            f"{name} is no subclass of gymnasium.Env. Make it one, or register it"
        )
    if config.vectorised and not issubclass(env_type, VectorEnv):
        raise gym.error.Error(f"env.vectorised needs a VectorEnv, which {name} is not")
    return partial(_created, env_type, time_limit), issubclass(env_type, VectorEnv)


def _factory(given: GivenEnv, config: EnvConfig) -> Callable[..., Any]:
    if isinstance(given, (gym.Env, VectorEnv)):
        if (config.count > 1 and isinstance(given, gym.Env)) or config.processes or config.kwargs:
            raise UserError(
                "env.count, env.processes and env.kwargs cannot apply to one environment object. "
                "Give env= a function that makes one."
            )
        return lambda: given
    if not callable(given):
        raise UserError(
            f"env= takes a gymnasium.Env or a function that makes one, not {given!r:.80}. An id "
            "goes in the key env.id."
        )
    return given


def _created(create: Callable[..., Any], time_limit: int | None, /, **kwargs: Any) -> gym.Env:
    env = create(**kwargs)
    if isinstance(env, VectorEnv):
        env = OneCopy(env)
    if not isinstance(env, gym.Env):
        raise gym.error.Error(f"It gave {env!r:.80}, which is no gymnasium.Env")
    return env if time_limit is None else with_time_limit(env, time_limit)


def _draw_without_display(env: gym.Env) -> None:
    """On a server, pygame's default prints errors, and MuJoCo's may abort the whole process."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if hasattr(env.unwrapped, "mujoco_renderer") and "MUJOCO_GL" not in os.environ:
        found = [name for name in ("EGL", "OSMesa") if ctypes.util.find_library(name)]
        if not found:
            raise UserError("MuJoCo cannot draw without a display. Install libegl1 or libosmesa6.")
        os.environ["MUJOCO_GL"] = found[0].lower()


def _explain(error: Exception, config: EnvConfig) -> str:
    reason = str(error).split(" was raised from the environment creator")[0].rstrip(". ")
    if isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in reason.lower():
        return "It needs MuJoCo: pip install '.[mujoco]', or pip install 'gymnasium[mujoco]'."
    if isinstance(error, gym.error.UnregisteredEnv):
        return f"{reason}. For an environment of your own, write env.id=module:Id or module:Class."
    if isinstance(error, ModuleNotFoundError):
        return f"{reason.split('. ')[0]}. Install it, or run from the folder that holds it."
    if isinstance(error, (gym.error.Error, ImportError)) or config.id is None:
        return f"{reason}."
    if config.kwargs:
        return f"{reason}. Check env.kwargs, which is {config.kwargs}."
    return f"{reason}. Check the id (Name-v0 or module:Name-v0), and whether it needs env.kwargs."
