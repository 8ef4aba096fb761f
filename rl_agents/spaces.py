"""Between an environment's own observations and actions, and the flat vectors of the networks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from nnabla_core import UserError

Layout = dict[str, Any]
"""A space as plain JSON, so that a checkpoint can act without its environment."""

_LARGEST_BOUND = 1e30  # some environments write "no bound" as the largest float


class Spaces:
    """Observations are flattened as by `gymnasium.spaces.flatten`. Flat actions are in [-1, 1]."""

    def __init__(self, observation: Layout, action: Layout) -> None:
        self.layouts = {"observation": observation, "action": action}
        self.low, self.high = np.array(action["low"]), np.array(action["high"])
        self.centre, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        self.observation_size, self.action_size = _size(observation), len(self.low)

    @classmethod
    def of(cls, observation: spaces.Space, action: spaces.Space) -> Spaces:
        made = cls(_observation_layout(observation), _action_layout(action))
        if not made.observation_size:
            raise UserError(f"its observations, {observation}, are empty. Give them one number.")
        return made

    def flatten(self, observation: Any) -> np.ndarray:
        layout = self.layouts["observation"]
        try:
            return _flatten(layout, observation)
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"The observation {observation!r:.120} does not fit the observation space "
                f"({type(error).__name__}: {error})."
            ) from error

    def is_batch(self, observation: Any) -> bool:
        """Whether this is an array of several observations from a Box."""
        layout = self.layouts["observation"]
        if layout["kind"] != "box" or not isinstance(observation, (np.ndarray, list)):
            return False
        sample = observation[:1] if isinstance(observation, list) else observation  # may be ragged
        return np.ndim(sample) == len(layout["shape"]) + 1

    def to_environment(self, action: np.ndarray) -> np.ndarray:
        """(..., action_size) in [-1, 1] -> the action space's own bounds, shape and type."""
        layout = self.layouts["action"]
        scaled = np.clip(self.centre + self.radius * action, self.low, self.high)
        return scaled.astype(layout["dtype"]).reshape((*action.shape[:-1], *layout["shape"]))


def _action_layout(space: spaces.Space) -> Layout:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        raise UserError(
            f"its actions are {space}, and these agents need one Box. Join the parts with "
            "gymnasium.wrappers.TransformAction."
        )
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UserError(
            f"its actions, {space}, are not continuous. These agents need a Box of floats: choose "
            "a continuous variant, such as MountainCarContinuous-v0, or a method such as DQN."
        )
    low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
    if not np.all(np.abs([low, high]) < _LARGEST_BOUND):
        raise UserError(
            f"its actions, {space}, are unbounded. Give the action space a finite low and high "
            "in every dimension."
        )
    shape, dtype = list(space.shape), str(space.dtype)
    return {"low": low.tolist(), "high": high.tolist(), "shape": shape, "dtype": dtype}


def _observation_layout(space: spaces.Space) -> Layout:
    if isinstance(space, (spaces.Box, spaces.MultiBinary)):
        return {"kind": "box", "shape": list(space.shape)}
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        starts = np.ravel(space.start).tolist()
        return {"kind": "one_hot", "counts": np.ravel(counts).tolist(), "starts": starts}
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {"kind": "parts", "parts": [[key, _observation_layout(p)] for key, p in parts]}
    raise UserError(
        f"its observations hold {space}. Use Box, Discrete, MultiDiscrete and MultiBinary, alone "
        "or in a Dict or Tuple; gymnasium.wrappers.TransformObservation can convert others."
    )


def _size(layout: Layout) -> int:
    if layout["kind"] == "parts":
        return sum(_size(part) for _, part in layout["parts"])
    return math.prod(layout["shape"]) if layout["kind"] == "box" else sum(layout["counts"])


def _flatten(layout: Layout, value: Any) -> np.ndarray:
    if layout["kind"] == "parts":
        return np.concatenate([_flatten(part, value[key]) for key, part in layout["parts"]])
    if layout["kind"] == "one_hot":
        return _one_hot(np.ravel(value), layout["counts"], layout["starts"])
    with np.errstate(over="ignore"):  # too large for float32 is infinite, and reported as such
        array = np.array(value, np.float32)
    # Only axes of length 1 may differ: a transposed matrix would be misread.
    if array.squeeze().shape != tuple(n for n in layout["shape"] if n != 1):
        raise ValueError(f"shape {array.shape} where {tuple(layout['shape'])} is needed")
    return array.ravel()


def _one_hot(values: np.ndarray, counts: list[int], starts: list[int]) -> np.ndarray:
    if len(values) != len(counts):
        raise ValueError(f"{len(values)} choices where {len(counts)} are needed")
    parts = []
    for value, count, start in zip(values, counts, starts):
        parts.append(np.arange(start, start + count) == value)
        if not parts[-1].any():
            raise ValueError(f"{value} is not among {start} to {start + count - 1}")
    return np.concatenate(parts).astype(np.float32)
