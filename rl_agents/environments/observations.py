"""Observations as named arrays, one for each leaf of the observation space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np
from gymnasium import spaces

from nnabla_core import UserError

Layout = dict[str, Any]
"""A space as plain JSON, so that a checkpoint can act without its environment."""

Observation = dict[str, np.ndarray]
"""The arrays of one observation, or of a batch, by the names of their parts."""

_MOST_WIDENED = 1024  # entries of a part. A larger one is an image, whose memory matters more


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space: an array of numbers, or of discrete choices."""

    name: str
    """`observation` for a plain space, and `observation/camera` for the key camera of a Dict."""
    path: tuple[Any, ...]
    """The keys and positions that lead to the part."""
    shape: tuple[int, ...]
    dtype: np.dtype
    choices: tuple[range, ...] = ()
    """For Discrete and MultiDiscrete, what each entry may be, in a flat order."""
    frames: int = 1
    """The part is a stack of this many frames, along its first axis."""

    @property
    def network_shape(self) -> tuple[int, ...]:
        """The shape that an encoder receives, where choices are one-hot."""
        return (sum(map(len, self.choices)),) if self.choices else self.shape

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of one frame."""
        return self.shape if self.frames == 1 else self.shape[1:]

    def read(self, observation: Any, rows: int | None = None) -> np.ndarray:
        """A checked copy of this part of an environment's observation, or of so many `rows`."""
        for key in self.path:
            observation = observation[key]
        given = np.asarray(observation)
        shape = self.shape if rows is None else (rows, *self.shape)
        if given.shape != shape:
            # Only axes of length 1 may differ: a transposed matrix would be misread.
            fits = given.squeeze().shape == tuple(n for n in shape if n != 1)
            if not (fits or self.choices):
                raise ValueError(f"shape {given.shape} where {shape} is needed")
            given = given.reshape(shape)
        if self.choices:
            for allowed, values in zip(self.choices, given.reshape(rows or 1, -1).T.tolist()):
                for value in set(values):
                    if value not in allowed:
                        raise ValueError(f"{value} is not among {allowed[0]} to {allowed[-1]}")
        return self.typed(given)

    def typed(self, given: np.ndarray) -> np.ndarray:
        """A copy in this part's dtype, or in a wider one if the values have more digits.

        Environments often declare float32 or integers, and give float64.
        """
        if given.dtype == self.dtype:
            return given.copy()
        with np.errstate(over="ignore", invalid="ignore"):  # the caller reports NaN and infinity
            array = given.astype(self.dtype)
            if np.array_equal(array, given):
                return array
            is_small = math.prod(self.frame_shape) <= _MOST_WIDENED
            return given.astype(np.float64 if is_small else np.float32)

    def for_network(self, array: np.ndarray) -> np.ndarray:
        """(..., *shape) -> (..., *network_shape)"""
        if not self.choices:
            return array
        flat = array.reshape(*array.shape[: array.ndim - len(self.shape)], len(self.choices))
        one_hots = [flat[..., [i]] == allowed for i, allowed in enumerate(self.choices)]
        return np.concatenate(one_hots, axis=-1)


def parts_of(layout: Layout, frames: int, path: tuple[Any, ...] = ()) -> Iterator[Part]:
    """The leaves of a layout, in Gymnasium's order."""
    # Quoted, because a slash in a key would be a group in the checkpoint.
    name = "/".join(["observation", *(quote(str(key), safe="") for key in path)])
    if layout["kind"] == "parts":
        for key, inner in layout["parts"]:
            yield from parts_of(inner, frames, (*path, key))
    elif layout["kind"] == "one_hot":
        choices = tuple(range(s, s + n) for s, n in zip(layout["starts"], layout["counts"]))
        yield Part(name, path, tuple(layout["shape"]), np.dtype(np.int64), choices, frames)
    elif math.prod(layout["shape"]):
        dtype = np.dtype(layout["dtype"])
        if dtype.kind == "f":  # float16 would lose digits that the networks can use
            dtype = np.promote_types(dtype, np.float32)
        yield Part(name, path, tuple(layout["shape"]), dtype, frames=frames)


def layout_of(space: spaces.Space) -> Layout:
    """The structure, shapes and types of an observation space."""
    if isinstance(space, (spaces.Box, spaces.MultiBinary)):
        return {"kind": "box", "shape": list(space.shape), "dtype": str(space.dtype)}
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        counts = np.atleast_1d(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return {
            "kind": "one_hot",
            "shape": list(counts.shape),
            "counts": counts.ravel().tolist(),
            "starts": np.ravel(space.start).tolist(),
        }
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {"kind": "parts", "parts": [[key, layout_of(inner)] for key, inner in members]}
    raise UserError(
        f"its observations hold {space}. Use Box, Discrete, MultiDiscrete and MultiBinary, alone "
        "or in a Dict or Tuple; gymnasium.wrappers.TransformObservation can convert others."
    )


def stacked(observations: list[Observation]) -> Observation:
    """Several observations as one batch."""
    return {name: np.array([one[name] for one in observations]) for name in observations[0]}
