"""Between an environment's own actions and the flat vectors of the networks.

A flat action has its `continuous` entries first, and then a score for each option of each choice.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, Union

import nnabla as nn
import nnabla.functions as F
import numpy as np
from gymnasium import spaces

from nnabla_core import UserError, constant
from nnabla_core.graph import joined
from rl_agents.environments.observations import Layout

_LARGEST_BOUND = 1e30  # some environments write "no bound" as the largest float


class Leaf(NamedTuple):
    """One Box or set of choices in an action space, and where it lies in a flat action."""

    name: str
    path: tuple[Any, ...]
    actions: BoxActions | DiscreteActions
    span: slice


class BoxActions:
    """Continuous actions. A network gives each dimension in [-1, 1]."""

    kind = "continuous"
    choices: tuple[int, ...] = ()

    def __init__(self, layout: Layout) -> None:
        self.low = np.array(layout["low"])
        self.high = np.array(layout["high"])
        self.centre = (self.high + self.low) / 2
        self.radius = (self.high - self.low) / 2
        self.size = len(self.low)
        self.continuous = self.size
        self.shape = tuple(layout["shape"])
        self.dtype = np.dtype(layout["dtype"])
        self.leaves = [Leaf("action", (), self, slice(0, self.size))]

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
        # np.clip would take several times as long, in every step of every copy.
        scaled = np.minimum(np.maximum(self.centre + self.radius * action, self.low), self.high)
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
    """One choice, or an array of them. A network scores each option, and the highest is taken."""

    continuous = 0

    def __init__(self, layout: Layout) -> None:
        self.choices: tuple[int, ...] = tuple(np.ravel(layout["choices"]).tolist())
        """How many options each choice has."""
        self.shape = np.shape(layout["choices"])
        self.kind = "mixed" if self.shape else "Discrete"
        self.size = sum(self.choices)
        self.starts = np.ravel(layout["start"])
        self.dtype = np.dtype(layout["dtype"])
        self.leaves = [Leaf("action", (), self, slice(0, self.size))]
        self._spans = spans_of(self.choices)

    def __str__(self) -> str:
        ranges = (f"{start} to {start + n - 1}" for start, n in zip(self.starts, self.choices))
        return f"the choices {', '.join(ranges):.240}"

    def matches(self, other: object) -> bool:
        """Whether a network's scores mean the same actions in both spaces."""
        if not isinstance(other, DiscreteActions) or other.shape != self.shape:
            return False
        return other.choices == self.choices and np.array_equal(other.starts, self.starts)

    def to_environment(self, action: np.ndarray) -> np.ndarray:
        """(..., size) scores -> the chosen integers."""
        best = np.stack([action[..., span].argmax(axis=-1) for span in self._spans], axis=-1)
        chosen = (self.starts + best).astype(self.dtype)
        return chosen.reshape((*action.shape[:-1], *self.shape))[()]

    def from_environment(self, actions: np.ndarray) -> np.ndarray:
        """(rows, *shape) integers -> (rows, size), one-hot."""
        offsets = actions.reshape(len(actions), -1) - self.starts
        one_hot = np.hstack([offsets[:, [i]] == range(n) for i, n in enumerate(self.choices)])
        if one_hot.sum() != offsets.size:
            raise ValueError(f"some actions are not among {self}.")
        return one_hot.astype(np.float32)

    def read(self, action: Any) -> np.ndarray:
        """One action of a controller -> (size,)"""
        return self.from_environment(np.reshape(action, (1, *self.shape)))[0]

    def legal(self, actions: np.ndarray) -> np.ndarray:
        """Scores as they are taken and stored: one-hot."""
        return self.from_environment(self.to_environment(actions))

    def in_graph(self, action: nn.Variable) -> nn.Variable:
        """`to_environment` as a graph, whose rows stay flat."""
        if not self.shape:  # a slice would fix the batch size of an .nnp file
            return F.max(action, axis=1, keepdims=True, only_index=True) + int(self.starts[0])
        best = [F.max(action[:, span], 1, keepdims=True, only_index=True) for span in self._spans]
        return joined(best) + constant([self.starts])


class NestedActions:
    """A Dict or Tuple of actions. Their order in a flat action follows from their names."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        found = sorted(_leaves(layout), key=lambda leaf: (not leaf[1].continuous, repr(leaf[0])))
        spans = spans_of(tuple(actions.size for _, actions in found))
        self.leaves = [
            Leaf("/".join(map(str, ["action", *path])), path, actions, span)
            for (path, actions), span in zip(found, spans)
        ]
        self.continuous = sum(actions.continuous for _, actions in found)
        self.choices = tuple(n for _, actions in found for n in actions.choices)
        self.size = self.continuous + sum(self.choices)
        self.kind = "mixed" if self.choices else "continuous"

    def __str__(self) -> str:
        return "; ".join(f"{leaf.name}: {leaf.actions}" for leaf in self.leaves)

    def to_environment(self, action: np.ndarray) -> Any:
        """(..., size) -> a dict or tuple of arrays, each with those leading axes."""
        values = {x.path: x.actions.to_environment(action[..., x.span]) for x in self.leaves}
        return _nested(self._layout, values)

    def read(self, action: Any) -> np.ndarray:
        """One action of a controller -> (size,)"""
        return np.hstack([x.actions.read(reduce(getitem, x.path, action)) for x in self.leaves])

    def legal(self, actions: np.ndarray) -> np.ndarray:
        """Flat actions (rows, size) as they are taken and stored."""
        return np.hstack([leaf.actions.legal(actions[:, leaf.span]) for leaf in self.leaves])


Actions = Union[BoxActions, DiscreteActions, NestedActions]


def spans_of(sizes: tuple[int, ...]) -> list[slice]:
    """Where pieces of these sizes lie, once they are joined."""
    edges = np.cumsum([0, *sizes]).tolist()
    return list(map(slice, edges, edges[1:]))


def read_mask(actions: Actions, given: Any) -> np.ndarray:
    """Which options are allowed, as flat booleans. A Dict or Tuple has a mask for each member."""
    pieces = []
    for leaf in actions.leaves:
        if leaf.actions.choices:
            own = given
            for key in leaf.path:
                own = (
                    own.get(key) if isinstance(own, Mapping) else None if own is None else own[key]
                )
            flat = np.ones(leaf.actions.size) if own is None else np.concatenate(own, axis=None)
            if flat.shape != (leaf.actions.size,) or not ((flat == 0) | (flat == 1)).all():
                raise ValueError(
                    f"{leaf.name} needs 0 or 1 for each of {leaf.actions.size} options"
                )
            pieces.append(flat == 1)
    return np.concatenate(pieces)


def actions_of(layout: Layout) -> Actions:
    """The conversions for the action space that a layout describes."""
    return NestedActions(layout) if "parts" in layout else next(_leaves(layout))[1]


def _leaves(
    layout: Layout, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], BoxActions | DiscreteActions]]:
    if "parts" not in layout:
        yield path, DiscreteActions(layout) if "choices" in layout else BoxActions(layout)
    for key, inner in layout.get("parts", ()):
        yield from _leaves(inner, (*path, key))


def _nested(layout: Layout, values: Mapping[Any, Any], path: tuple[Any, ...] = ()) -> Any:
    if "parts" not in layout:
        return values[path]
    members = {key: _nested(inner, values, (*path, key)) for key, inner in layout["parts"]}
    return tuple(members.values()) if layout["is_tuple"] else members


def action_layout(space: spaces.Space) -> Layout:
    """An action space as plain JSON."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)) and len(space):
        members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        parts = [[key, action_layout(inner)] for key, inner in members]
        return {"parts": parts, "is_tuple": isinstance(space, spaces.Tuple)}
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), space.dtype.type)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return {
            "choices": counts.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UserError(
            f"its actions, {space}, are not continuous, nor choices. Make them a Box of floats, a "
            "Discrete or a MultiDiscrete, with gymnasium.wrappers.TransformAction."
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
