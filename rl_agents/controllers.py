"""A user's own controller, which is played beside a policy or supplies demonstrations."""

from __future__ import annotations

import copy
import inspect
import sysconfig
from typing import Any, Callable

import numpy as np

from nnabla_core import UserError
from nnabla_core.config import trusted_module
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.observations import Observation

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Controller:
    """A function from an observation to an action, or a class whose instances are such functions.

    A class is made anew for each episode. A parameter named `info` gets the latest info.
    """

    def __init__(self, name: str, key: str, may_be_stored: bool = True) -> None:
        """`name` is module:function, and `key` the setting that gave it."""
        self._label = f"{key}={name}"
        module, _, member = name.partition(":")
        if not member:
            raise UserError(f"{self._label} must be module:function or module:Class.")
        self._given: Any = getattr(trusted_module(module, key), member, None)
        if not _parameters(self._given):
            raise UserError(
                f"{self._label} names no function of an observation, nor a class with __call__."
            )
        # A run's files supply this name, so it must not reach just any function that is imported.
        if may_be_stored and _is_of_a_library(self._given):
            raise UserError(
                f"{self._label} lies in an installed library. Call it from a file of your own, or "
                "name its parameter 'observation'."
            )

    def begin(self, env: Instance) -> Callable[[Observation], np.ndarray]:
        """The function that gives the flat actions of one episode in this instance."""
        control = self._given() if isinstance(self._given, type) else self._given
        wants_info = "info" in _parameters(self._given)

        def act(_: Observation) -> np.ndarray:
            observation, info = env.call(LocalInstance.latest)
            observation = copy.deepcopy(observation)  # it may be the environment's own state
            action = control(observation, info=info) if wants_info else control(observation)
            try:
                return env.spaces.actions.read(action)
            except (ValueError, TypeError, LookupError) as error:
                raise UserError(
                    f"{self._label} gave {action!r:.120}, which does not fit the actions, "
                    f"{env.spaces.actions} ({error})"
                ) from error

        return act


def _parameters(controller: Any) -> list[str]:
    """The parameters that a controller is called with; none if it cannot be called."""
    try:
        if isinstance(controller, type):
            is_callable = any("__call__" in vars(base) for base in controller.__mro__)
            return _parameters(controller.__call__)[1:] if is_callable else []
        return list(inspect.signature(controller).parameters)
    except (TypeError, ValueError):
        return []


def _is_of_a_library(controller: Any) -> bool:
    module = inspect.getmodule(controller)
    file = getattr(module, "__file__", None) or ""
    name = getattr(module, "__name__", "")
    is_ours = name.startswith(("nnabla_", "rl_agents."))
    is_installed = file.startswith(_LIBRARIES) or not (file or name == "__main__")
    return (is_ours or is_installed) and _parameters(controller)[0] != "observation"
