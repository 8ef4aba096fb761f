"""Between an environment's own actions and the flat vectors of the networks."""

from __future__ import annotations

from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np
from gymnasium import spaces

from nnabla_core import UserError, constant
from rl_agents.environments.observations import Layout

_LARGEST_BOUND = 1e30  # some environments write "no bound" as the largest float


class BoxActions:
    """Continuous actions. A network gives each dimension in [-1, 1]."""

    is_discrete = False

    def __init__(self, layout: Layout) -> None:
        self.low = np.array(layout["low"])
        self.high = np.array(layout["high"])
        self.centre = (self.high + self.low) / 2
        self.radius = (self.high - self.low) / 2
        self.size = len(self.low)
        self.continuous = self.size
        self.shape = tuple(layout["shape"])
        self.dtype = np.dtype(layout["dtype"])

    def __str__(self) -> str:
        return f"{self.low.tolist()!s:.120} to {self.high.tolist()!s:.120}, of shape {self.shape}"

    def matches(self, other: object) -> bool:
        """Whether a network's outputs mean the same actions in both spaces, to rounding."""
        if not isinstance(other, BoxActions) or other.shape != self.shape:
            return False
        distances = np.abs([other.low - self.low, other.high - self.high])
        return bool((distances <= 1e-5 * self.radius).all())

    def to_environment(self, action: np.ndarray) -> np.ndarray:
        """(..., size) in [-1, 1] -> the action space's own bounds, shape and type."""
        scaled = np.clip(self.centre + self.radius * action, self.low, self.high)
        return scaled.astype(self.dtype).reshape((*action.shape[:-1], *self.shape))

    def from_environment(self, actions: np.ndarray) -> np.ndarray:
        """(rows, *shape) in the environment's units -> (rows, size) in [-1, 1]."""
        offsets = actions.reshape(len(actions), -1) - self.centre
        if (np.abs(offsets) > 1.001 * self.radius + 1e-6 * np.abs(self.centre)).any():
            raise ValueError(f"some actions lie outside the bounds, {self}.")
        return self.legal(offsets / np.where(self.radius > 0, self.radius, 1))

    def read(self, action: Any) -> np.ndarray:
        """One action of a controller, clipped to the bounds -> (size,)"""
        numbers = np.asarray(action, np.float64).reshape(1, self.size)
        if np.isnan(numbers).any():
            raise ValueError("it holds NaN.")
        return self.from_environment(np.clip(numbers, self.low, self.high))[0]

    def legal(self, actions: np.ndarray) -> np.ndarray:
        """Flat actions as they are taken and stored: clipped."""
        return np.clip(actions, -1, 1)

    def in_graph(self, action: nn.Variable) -> nn.Variable:
        """`to_environment` as a graph, whose rows stay flat."""
        scaled = constant([self.centre]) + constant([self.radius]) * action
        # Rounding could leave the bounds by one bit.
        return F.minimum2(F.maximum2(scaled, constant([self.low])), constant([self.high]))


class DiscreteActions:
    """A choice among several actions. A network scores each, and the highest is taken."""

    is_discrete = True
    continuous = 0
    shape = ()

    def __init__(self, layout: Layout) -> None:
        self.size: int = layout["choices"]
        self.start: int = layout["start"]
        self.dtype = np.dtype(layout["dtype"])

    def __str__(self) -> str:
        return f"the choices {self.start} to {self.start + self.size - 1}"

    def matches(self, other: object) -> bool:
        """Whether a network's scores mean the same actions in both spaces."""
        return isinstance(other, DiscreteActions) and str(self) == str(other)

    def to_environment(self, action: np.ndarray) -> np.ndarray:
        """(..., size) scores -> the chosen integers."""
        return (self.start + action.argmax(axis=-1)).astype(self.dtype)

    def from_environment(self, actions: np.ndarray) -> np.ndarray:
        """(rows,) integers -> (rows, size), one-hot."""
        one_hot = actions[:, None] == self.start + np.arange(self.size)
        if not one_hot.any(axis=1).all():
            raise ValueError(f"some actions are not among {self}.")
        return one_hot.astype(np.float32)

    def read(self, action: Any) -> np.ndarray:
        """One action of a controller -> (size,)"""
        return self.from_environment(np.reshape(action, (1, *self.shape)))[0]

    def legal(self, actions: np.ndarray) -> np.ndarray:
        """Scores as they are taken and stored: one-hot."""
        return self.from_environment(self.to_environment(actions))

    def in_graph(self, action: nn.Variable) -> nn.Variable:
        """`to_environment` as a graph, which gives (batch, 1)."""
        return F.max(action, axis=1, keepdims=True, only_index=True) + self.start


def actions_of(layout: Layout) -> BoxActions | DiscreteActions:
    """The conversions for the action space that a layout describes."""
    return DiscreteActions(layout) if "choices" in layout else BoxActions(layout)


def action_layout(space: spaces.Space) -> Layout:
    """An action space as plain JSON."""
    if isinstance(space, spaces.Discrete):
        return {"choices": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        raise UserError(
            f"its actions are {space}, and these agents need one Box or Discrete. Join the parts "
            "with gymnasium.wrappers.TransformAction."
        )
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UserError(
            f"its actions, {space}, are not continuous, nor one Discrete. Make them a Box of "
            "floats or a Discrete, with gymnasium.wrappers.TransformAction."
        )
    low = space.low.astype(np.float64).ravel()
    high = space.high.astype(np.float64).ravel()
    if not np.all(np.abs([low, high]) < _LARGEST_BOUND):
        raise UserError(
            f"its actions, {space}, are unbounded. Give the action space a finite low and high "
            "in every dimension."
        )
    return {
        "low": low.tolist(),
        "high": high.tolist(),
        "shape": list(space.shape),
        "dtype": str(space.dtype),
    }
