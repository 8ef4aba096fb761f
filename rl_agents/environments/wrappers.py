"""The wrappers that env.wrappers names, and the stack of frames."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from nnabla_core import UserError
from nnabla_core.config import import_user_module
from rl_agents.config import WrapperEntry
from rl_agents.environments.arguments import unpacked


class Wrapping(NamedTuple):
    """A wrapper's class, with the name and the keyword arguments that the settings give it."""

    name: str
    wrapper: type[gym.Wrapper]
    kwargs: dict[str, Any]


def wrapper_module(entry: WrapperEntry) -> str | None:
    """The module that an entry of env.wrappers names; None for one of Gymnasium's own."""
    name = entry if isinstance(entry, str) else next(iter(entry))
    return name.rpartition(":")[0] or None


def find_wrapper(entry: WrapperEntry) -> Wrapping:
    """The class that an entry of env.wrappers names."""
    ((name, kwargs),) = [(entry, {})] if isinstance(entry, str) else entry.items()
    module_name = wrapper_module(entry)
    if module_name is None:
        module = importlib.import_module("gymnasium.wrappers")
    else:
        module = import_user_module(module_name)
    wrapper = getattr(module, name.rpartition(":")[2], None)
    if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
        raise UserError(
            f"env.wrappers: {module.__name__} has no subclass of gymnasium.Wrapper named by "
            f"'{name}'. Write a class of gymnasium.wrappers, or module:Class."
        )
    return Wrapping(name, wrapper, kwargs)


def wrapped(env: gym.Env, wrappings: Sequence[Wrapping], frames: int) -> gym.Env:
    """The environment inside each wrapper in turn, and last inside the stack of frames."""
    for name, wrapper, kwargs in wrappings:
        try:
            env = wrapper(env, **unpacked(kwargs))
        except (gym.error.Error, TypeError, ValueError, AssertionError) as error:
            raise UserError(
                f"env.wrappers: {name} refused the environment or its arguments, {kwargs} "
                f"({type(error).__name__}: {error})."
            ) from error
    return env if frames == 1 else gym.wrappers.FrameStackObservation(env, frames)
