"""Observations as named arrays, one for each leaf of the observation space."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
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


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space: an array of numbers, or of discrete choices."""

    name: str
    """`observation` for a plain space, and `observation/camera` for the key camera of a Dict."""
    path: tuple[Any, ...]
    """The keys and positions that lead to it."""
    shape: tuple[int, ...]
    dtype: np.dtype
    choices: tuple[range, ...] = ()
    """For Discrete and MultiDiscrete, what each entry may be."""

    @property
    def network_shape(self) -> tuple[int, ...]:
        """Its shape as an encoder receives it, where choices are one-hot."""
        return (sum(map(len, self.choices)),) if self.choices else self.shape

    def frame_shape(self, frames: int) -> tuple[int, ...]:
        """The shape of one frame, if this part is a stack of so many."""
        if frames == 1:
            return self.shape
        return (self.shape[0] // frames,) if self.choices else self.shape[1:]

    def read(self, observation: Any) -> np.ndarray:
        """A checked copy of this part of an environment's observation."""
        for key in self.path:
            observation = observation[key]
        given = np.asarray(observation)
        if given.shape != self.shape:
            # Only axes of length 1 may differ: a transposed matrix would be misread.
            fits = given.squeeze().shape == tuple(n for n in self.shape if n != 1)
            if not (fits or self.choices):
                raise ValueError(f"shape {given.shape} where {self.shape} is needed")
            given = given.reshape(self.shape)
        for index, allowed in enumerate(self.choices):
            if given[index].item() not in allowed:
                raise ValueError(f"{given[index]} is not among {allowed[0]} to {allowed[-1]}")
        return self.typed(given)

    def typed(self, given: np.ndarray) -> np.ndarray:
        """A copy in this part's dtype; but float32 if that is an integer type that would round."""
        if given.dtype == self.dtype:
            return given.copy()
        with np.errstate(over="ignore", invalid="ignore"):  # the caller reports NaN and infinity
            array = given.astype(self.dtype)
            if self.dtype.kind == "f" or np.array_equal(array, given):
                return array
            return given.astype(np.float32)

    def for_network(self, array: np.ndarray) -> np.ndarray:
        """(..., *shape) -> (..., *network_shape)"""
        if not self.choices:
            return array
        one_hots = [array[..., [i]] == allowed for i, allowed in enumerate(self.choices)]
        return np.concatenate(one_hots, axis=-1)

    def from_network(self, array: np.ndarray) -> np.ndarray:
        """The inverse of `for_network`."""
        if not self.choices:
            return self.typed(array)
        ends = np.cumsum([len(allowed) for allowed in self.choices])
        one_hots = np.split(array, ends[:-1], axis=-1)
        values = [hot.argmax(-1) + allowed.start for hot, allowed in zip(one_hots, self.choices)]
        return np.stack(values, axis=-1)


def parts_of(
    layout: Layout, dtypes: Mapping[str, str], path: tuple[Any, ...] = ()
) -> Iterator[Part]:
    """The leaves of a layout, in Gymnasium's order. One that `dtypes` omits is float32."""
    name = _name(path)
    if layout["kind"] == "parts":
        for key, inner in layout["parts"]:
            yield from parts_of(inner, dtypes, (*path, key))
    elif layout["kind"] == "one_hot":
        choices = [range(s, s + n) for s, n in zip(layout["starts"], layout["counts"])]
        yield Part(name, path, (len(choices),), np.dtype(np.int64), tuple(choices))
    elif math.prod(layout["shape"]):
        dtype = np.dtype(dtypes.get(name, "float32"))
        if dtype.kind == "f":  # float16 would lose digits that the networks can use
            dtype = np.promote_types(dtype, np.float32)
        yield Part(name, path, tuple(layout["shape"]), dtype)


def layout_of(space: spaces.Space) -> Layout:
    """The structure and shapes of an observation space."""
    if isinstance(space, (spaces.Box, spaces.MultiBinary)):
        return {"kind": "box", "shape": list(space.shape)}
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        starts = np.ravel(space.start).tolist()
        return {"kind": "one_hot", "counts": np.ravel(counts).tolist(), "starts": starts}
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        return {"kind": "parts", "parts": [[key, layout_of(p)] for key, p in _members(space)]}
    raise UserError(
        f"its observations hold {space}. Use Box, Discrete, MultiDiscrete and MultiBinary, alone "
        "or in a Dict or Tuple; gymnasium.wrappers.TransformObservation can convert others."
    )


def dtypes_of(space: spaces.Space, path: tuple[Any, ...] = ()) -> dict[str, str]:
    """The dtype of each leaf of an observation space, by the name of its part."""
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        return {_name(path): str(space.dtype)}
    dtypes = {}
    for key, member in _members(space):
        dtypes.update(dtypes_of(member, (*path, key)))
    return dtypes


def stacked(observations: list[Observation]) -> Observation:
    """Several observations as one batch."""
    return {name: np.array([one[name] for one in observations]) for name in observations[0]}


def _members(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, spaces.Space]]:
    return list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _name(path: tuple[Any, ...]) -> str:
    # Quoted, because a slash in a key would be a group in the checkpoint.
    return "/".join(["observation", *(quote(str(key), safe="") for key in path)])
