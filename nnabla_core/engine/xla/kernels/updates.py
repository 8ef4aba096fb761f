"""Update many arrays in place by one element-by-element formula, as optimisers and averages do.

XLA would compile several loops for each array. This kernel interprets the formula instead, on a few
hundred numbers at a time, so it compiles nothing and passes over the memory once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import numpy as np

from nnabla_core.engine.xla.kernels.calls import Kernel, array_at
from nnabla_core.engine.xla.kernels.cpu import LANES
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    Words,
    copy,
    load,
    load_first,
    prefetch,
    splat,
    sqrt,
    store,
    total,
)

OPERATIONS = ("add", "subtract", "multiply", "divide", "root", "array", "scalar")
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _ROOT, _ARRAY, _SCALAR = range(len(OPERATIONS))
_AT_ONCE = 256  # numbers; the results of all the instructions then fit the L1 cache
_PIECE = 2**15  # numbers in a task

Instruction = tuple[str, int, int]
"""An operation on the results of two earlier instructions, or an array or a scalar by number."""


class Sizes(NamedTuple):
    """The plan of `update_piece`."""

    instructions: int
    groups: int
    arrays: int
    """In each group."""
    results: int
    scalars: int


@Kernel
def update_piece(
    plan: Sizes,
    task: int,
    scratch: Pointer,
    code: Words,
    pieces: Words,
    scalars: Pointer,
    wanted: Pointer,
) -> None:
    """`code` ends with each result's instruction. The arrays follow, and then the results."""
    if not wanted[0]:
        return
    first_array = 4 + pieces[4 * task] * plan.arrays
    first_result = 4 + plan.groups * plan.arrays + pieces[4 * task] * plan.results
    last = pieces[4 * task + 2]
    scalars += pieces[4 * task + 3] * plan.scalars
    for i in range(plan.instructions):
        if code[3 * i] == _SCALAR:
            for k in range(0, _AT_ONCE, LANES):
                store(scratch + (i * _AT_ONCE + k), splat(scalars[code[3 * i + 1]]))

    for start in range(pieces[4 * task + 1], last, _AT_ONCE):
        count = min(_AT_ONCE, last - start)
        for i in range(plan.instructions):
            operation = code[3 * i]
            a = scratch + code[3 * i + 1] * _AT_ONCE
            b = scratch + code[3 * i + 2] * _AT_ONCE
            y = scratch + i * _AT_ONCE
            if operation == _ARRAY:
                source = array_at(scratch, first_array + code[3 * i + 1]) + start
                for k in range(0, count, LANES):
                    prefetch(source + (k + 2 * _AT_ONCE))
                    store(y + k, load_first(source + k, count - k))
            elif operation == _ADD:
                for k in range(0, count, LANES):
                    store(y + k, load(a + k) + load(b + k))
            elif operation == _SUBTRACT:
                for k in range(0, count, LANES):
                    store(y + k, load(a + k) - load(b + k))
            elif operation == _MULTIPLY:
                for k in range(0, count, LANES):
                    store(y + k, load(a + k) * load(b + k))
            elif operation == _DIVIDE:
                for k in range(0, count, LANES):
                    store(y + k, load(a + k) / load(b + k))
            elif operation == _ROOT:
                for k in range(0, count, LANES):
                    store(y + k, sqrt(load(a + k)))
        for i in range(plan.results):
            target = array_at(scratch, first_result + i) + start
            copy(target, scratch + code[3 * plan.instructions + i] * _AT_ONCE, count)


def update(
    code: Sequence[Instruction],
    results: Sequence[tuple[int, int]],
    groups: Sequence[Sequence[jax.Array]],
    scalars: jax.Array,
    rows: Sequence[int],
    wanted: jax.Array,
    preserved: Collection[int] = (),
) -> list[list[jax.Array]]:
    """For each group of equally large arrays, the new values of those that `results` names.

    A result is (array, instruction). Each group reads its row of the matrix `scalars`.
    If `wanted` is 0, every array stays as it is. Only if it is 1 may any arrays of a group be
    `preserved`: their results then get new memory.
    """
    words = [[OPERATIONS.index(operation), a, b] for operation, a, b in code]
    pieces = [(*piece, rows[piece[0]]) for piece in _pieces([group[0] for group in groups])]
    arrays = [array for group in groups for array in group]
    changed = [g * len(groups[0]) + array for g in range(len(groups)) for array, _ in results]
    reused = {4 + a: i for i, a in enumerate(changed) if a % len(groups[0]) not in preserved}
    words.append([instruction for _, instruction in results])
    new = update_piece(
        Sizes(len(code), len(groups), len(groups[0]), len(results), scalars.shape[1]),
        [_as_words(words), _as_words(pieces), scalars, wanted, *arrays],
        [arrays[index].shape for index in changed],
        tasks=len(pieces),
        cycles=sum(array.size for array in arrays),
        scratch=len(code) * _AT_ONCE,
        in_place=reused,
    )
    return [new[start : start + len(results)] for start in range(0, len(new), len(results))]


class Count(NamedTuple):
    """The plan of `square_piece`."""

    arrays: int


@Kernel
def square_piece(plan: Count, task: int, scratch: Pointer, pieces: Words) -> None:
    """One piece's sum of squares. The arrays follow `pieces`, and the sums follow the arrays."""
    x = array_at(scratch, 1 + pieces[3 * task])
    last = pieces[3 * task + 2]
    even = splat(0)
    odd = splat(0)
    for k in range(pieces[3 * task + 1], last, 2 * LANES):
        a = load_first(x + k, last - k)
        b = load_first(x + (k + LANES), last - k - LANES)
        even += a * a
        odd += b * b
    array_at(scratch, 1 + plan.arrays)[task] = total(even + odd)


def sum_of_squares(arrays: Sequence[jax.Array]) -> jax.Array:
    """Over all the arrays together."""
    pieces = _pieces(arrays)
    cycles = sum(array.size for array in arrays) / 2
    inputs = [_as_words(pieces), *arrays]
    (sums,) = square_piece(
        Count(len(arrays)), inputs, [(len(pieces),)], tasks=len(pieces), cycles=cycles
    )
    return sums.sum()


def _pieces(arrays: Sequence[jax.Array]) -> list[tuple[int, int, int]]:
    """(array, first number, last number) for each task."""
    return [
        (index, first, min(first + _PIECE, array.size))
        for index, array in enumerate(arrays)
        for first in range(0, array.size, _PIECE)
    ]


def _as_words(rows: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array([word for row in rows for word in row], np.int64).view(np.uint32)
