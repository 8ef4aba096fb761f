"""An environment's observation and action spaces, in a form that a checkpoint can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from nnabla_core import UserError
from rl_agents.environments.actions import action_layout, actions_of
from rl_agents.environments.observations import (
    Layout,
    Observation,
    dtypes_of,
    layout_of,
    parts_of,
)

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Spaces:
    """Converts observations to named arrays, and the networks' actions to the environment's."""

    def __init__(
        self, observation: Layout, action: Layout, dtypes: Mapping[str, str] | None = None
    ) -> None:
        self.layouts = {"observation": observation, "action": action}
        self.dtypes = dict(dtypes or {})
        self.parts = list(parts_of(observation, self.dtypes))
        self.observation_size = sum(math.prod(part.network_shape) for part in self.parts)
        self.actions = actions_of(action)
        self.action_size = self.actions.size

    @classmethod
    def of(cls, observation: gym.Space, action: gym.Space) -> Spaces:
        """From Gymnasium's spaces."""
        made = cls(layout_of(observation), action_layout(action), dtypes_of(observation))
        if not made.observation_size:
            raise UserError(f"its observations, {observation}, are empty. Give them one number.")
        return made

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> Spaces:
        """From a checkpoint's facts. Older ones have no dtypes."""
        return cls(**facts["env.id"], dtypes=facts.get("env.id (dtypes)"))

    def facts(self) -> dict[str, Any]:
        """What a checkpoint records of these spaces."""
        return {"env.id": self.layouts, "env.id (dtypes)": self.dtypes}

    def split(self, observation: Any) -> Observation:
        """An environment's observation as checked arrays, each in its own shape and dtype."""
        try:
            return {part.name: part.read(observation) for part in self.parts}
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"The observation {observation!r:.120} does not fit the observation space "
                f"({type(error).__name__}: {error})."
            ) from error

    def for_network(self, observation: Observation) -> Observation:
        """One observation or a batch, with its choices one-hot."""
        return {part.name: part.for_network(observation[part.name]) for part in self.parts}

    def flatten(self, observation: Any) -> np.ndarray:
        """An environment's observation as `gymnasium.spaces.flatten` gives it, in float32."""
        return self.join(self.split(observation))

    def join(self, observation: Observation) -> np.ndarray:
        """The parts of one observation as one float32 vector."""
        arrays = [array.ravel() for array in self.for_network(observation).values()]
        with np.errstate(over="ignore"):
            return np.concatenate(arrays).astype(np.float32)

    def unflatten(self, flat: np.ndarray) -> Observation:
        """(..., observation_size) -> each part as (..., *network_shape)."""
        if flat.shape[-1:] != (self.observation_size,):
            raise UserError(
                f"A flat observation has {self.observation_size} numbers, not shape {flat.shape}."
            )
        pieces = {}
        start = 0
        for part in self.parts:
            end = start + math.prod(part.network_shape)
            pieces[part.name] = flat[..., start:end].reshape(flat.shape[:-1] + part.network_shape)
            start = end
        return pieces

    def is_batch(self, observation: Any) -> bool:
        """Whether this is an array of several observations from a Box."""
        layout = self.layouts["observation"]
        if layout["kind"] != "box" or not isinstance(observation, (np.ndarray, list)):
            return False
        sample = observation[:1] if isinstance(observation, list) else observation  # may be ragged
        return np.ndim(sample) == len(layout["shape"]) + 1

    def to_environment(self, action: np.ndarray) -> np.ndarray:
        """(..., action_size) -> actions as the environment takes them."""
        return self.actions.to_environment(action)


def is_finite(*values: np.ndarray | float) -> bool:
    """Whether none of the values holds NaN, or a number that float32 would make infinite."""
    return all(np.abs(value).max() <= _LARGEST_FLOAT32 for value in values)
