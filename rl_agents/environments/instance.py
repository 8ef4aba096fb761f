"""One running instance of an environment, as the agents see it."""

from __future__ import annotations

import math
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from operator import methodcaller
from typing import Any, Callable, NamedTuple

import numpy as np

from nnabla_core import UserError
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.observations import Observation
from rl_agents.environments.randomness import GlobalGenerators
from rl_agents.environments.spaces import Spaces

_SCALARS = (int, float, np.integer, np.floating, np.bool_)


class Outcome(NamedTuple):
    """What one step gave."""

    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, float]
    """The finite scalars in the step's info. Nested keys are joined by dots."""

    @property
    def ended(self) -> bool:
        """Whether the episode is over, for either reason."""
        return self.terminated or self.truncated


class Instance(ABC):
    """An environment in this process or in another. Actions are flat, and in [-1, 1]."""

    @property
    @abstractmethod
    def spaces(self) -> Spaces:
        """Its observation and action spaces."""

    @abstractmethod
    def request(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Ask for a method of `LocalInstance`. Calling the result waits for its answer.

        Ask every instance before waiting for any, and their processes work at the same time.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the environment."""

    def reset(self, seed: int) -> Observation:
        """Begin an episode."""
        return self.request("reset", seed)()

    def step(self, action: np.ndarray) -> Outcome:
        """Take one step."""
        return self.request("step", action)()

    def check_api(self) -> None:
        """Refuse an environment that fails in its first reset or step."""
        self.request("check_api")()

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(the Gymnasium environment, *arguments)`, in that environment's process."""
        return self.request("apply", function, *arguments)()

    def attribute(self, name: str) -> Any:
        """An attribute of the environment, or of one of its wrappers."""
        return self.apply(methodcaller("get_wrapper_attr", name))

    def has(self, name: str) -> bool:
        """Whether the environment or one of its wrappers has this attribute."""
        return self.apply(methodcaller("has_wrapper_attr", name))


class LocalInstance(Instance):
    """An environment in this process."""

    def __init__(self, maker: EnvMaker, seed: int, **more_kwargs: Any) -> None:
        """`seed` is for the global generators, while the environment is being made."""
        self._maker = maker
        self._generators = GlobalGenerators(seed)
        with self._generators:
            self.env = maker.make(**more_kwargs)
        try:
            self._spaces = Spaces.of(self.env.observation_space, self.env.action_space)
        except UserError as error:
            self.close()
            raise UserError(f"Cannot use {maker.name}: {error}") from None

    @property
    def spaces(self) -> Spaces:
        """Its observation and action spaces."""
        return self._spaces

    def reset(self, seed: int) -> Observation:
        """Begin an episode."""
        with self._generators:
            self._generators.seed(seed)
            observation, _ = self.env.reset(seed=seed)
        return self._spaces.split(observation)

    def step(self, action: np.ndarray) -> Outcome:
        """Take one step."""
        action = self._spaces.to_environment(action)
        with self._generators:
            observation, reward, terminated, truncated, info = self.env.step(action)
        return Outcome(
            self._spaces.split(observation),
            float(np.asarray(reward).item()),
            bool(terminated),
            bool(truncated),
            dict(_scalars(info)),
        )

    def request(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """In this process, the work is done when its answer is asked for."""
        return partial(getattr(self, method), *arguments)

    def check_api(self) -> None:
        """Try a reset and a step, where an environment written for the old Gym would fail."""
        try:
            self.reset(seed=0)
            self.step(np.zeros(self._spaces.action_size, np.float32))
        except (TypeError, ValueError, AssertionError) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UserError(
                f"{self._maker.name} failed in its first reset or step, at {place.filename}:"
                f"{place.lineno}: {str(error).rstrip('.')}. reset(seed=, options=) must return "
                "(observation, info), and step (observation, reward, terminated, truncated, info)."
            ) from error

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(the Gymnasium environment, *arguments)`"""
        return function(self.env, *arguments)

    def close(self) -> None:
        """Release the environment."""
        self._maker.release(self.env)


def _scalars(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[str, float]]:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, _SCALARS):
        if math.isfinite(value):
            yield ".".join(map(str, path)), float(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _scalars(item, (*path, key))
