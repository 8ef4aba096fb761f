"""A stretch of an accelerated graph as plain data, and the packing of its arrays.

Values and gradients are numbered apart, because an unlinked variable has the value of its twin
but a gradient of its own. Nothing here needs nnabla or JAX.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnabla_core.engine.program import Node, Shape

_LARGE = 2**14  # elements; copying more than this in and out of a block costs more than an argument
_ALIGNMENT = 64  # bytes; XLA reads an array that starts at such an address without a copy


@dataclass(frozen=True)
class Segment:
    """A forward pass from some values to others."""

    inputs: dict[int, Shape]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    precision: str = "float32"
    is_resident: bool = False
    """Whether its inputs and results are single arrays on the device, or packed on the host."""


@dataclass(frozen=True)
class Flow:
    """The gradients that one node takes, and the gradients to which it adds."""

    outputs: tuple[int, ...]
    inputs: tuple[int | None, ...]
    """None where the gradient stops."""
    passed_on: tuple[int, ...] = ()
    """An input's gradient that the node also takes, since its own kernel adds to it."""


@dataclass(frozen=True)
class Backward:
    """A backward pass through a segment, from the gradients that are given to those wanted."""

    given: dict[int, Shape]
    flows: dict[int, Flow]
    """By the node's position. No gradient reaches the other nodes."""
    wanted: tuple[int, ...]


class Packing:
    """Passes many float32 arrays as a few blocks, since each argument of a call has a cost.

    The first block holds all the small arrays, end to end. Each large array is its own block.
    """

    def __init__(self, shapes: Iterable[Shape]) -> None:
        self._places: list[tuple[int, slice | None, Shape]] = []
        large: list[Shape] = []
        length = 0
        for shape in shapes:
            size = math.prod(shape)
            if size >= _LARGE:
                large.append(shape)
                self._places.append((len(large), None, shape))
            else:
                self._places.append((0, slice(length, length + size), shape))
                length += size
        self.block_shapes: list[Shape] = [(length,), *large] if self._places else []

    def new_blocks(self) -> list[np.ndarray]:
        """Blocks of zeros."""
        return [aligned_zeros(shape) for shape in self.block_shapes]

    def unpack(self, blocks: Sequence[Any]) -> list[Any]:
        """The arrays in the blocks. NumPy's blocks give views."""
        return [
            blocks[block] if span is None else blocks[block][span].reshape(shape)
            for block, span, shape in self._places
        ]

    def pack(self, arrays: Sequence[Any], numpy: Any) -> list[Any]:
        """The blocks, made by the module `numpy`, which may be JAX's."""
        if not arrays:
            return []
        small = [array.ravel() for array, place in zip(arrays, self._places) if place[0] == 0]
        large = [array for array, place in zip(arrays, self._places) if place[0] > 0]
        return [numpy.concatenate([numpy.zeros(0, numpy.float32), *small]), *large]


def aligned_zeros(shape: Shape) -> np.ndarray:
    """A float32 array that XLA can read on a CPU where it lies."""
    size = math.prod(shape) * np.dtype(np.float32).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(np.float32).reshape(shape)
