"""Filters as the right factors of products: transformed, and cut into pieces that fit the cache."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import LINE, ceil_div, padded
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.product import round_columns
from nnabla_core.engine.xla.kernels.tiles import NO_TRANSFORM, wish_for
from nnabla_core.engine.xla.kernels.vectors import Pointer, Words, copy, inline
from nnabla_core.engine.xla.kernels.winograd import FILTER_SIDE, transform


class Filters(NamedTuple):
    """Filters (taps, depth, columns), in pieces of `chunk` rows and `panel` columns."""

    taps: int
    size: int
    """Taps along one side, if there is a transform."""
    depth: int
    columns: int
    transform: int
    matrices: int
    """In each piece."""
    matrix_step: int
    chunk: int
    panel: int
    as_integers: bool

    def pieces(self) -> int:
        """How many pieces there are."""
        return ceil_div(self.depth, self.chunk) * ceil_div(self.columns, self.panel)

    def floats(self) -> int:
        """The size of all the pieces."""
        return self.pieces() * self.matrices * self.matrix_step


@inline
def matrix_at(position: int, side: int) -> int:
    """Which of a piece's matrices a position meets, in a tile of this side."""
    if side <= FILTER_SIDE:
        return position
    row, column = divmod(position, side)
    return min(row, FILTER_SIDE - 1) * FILTER_SIDE + min(column, FILTER_SIDE - 1)


@inline
def piece_at(filters: Filters, first_row: int, column: int) -> int:
    """Where a piece starts. They lie by panel, and then by chunk."""
    earlier = column // filters.panel * ceil_div(filters.depth, filters.chunk)
    return (earlier + first_row // filters.chunk) * filters.matrices * filters.matrix_step


@Routine
def pack_piece(
    piece: Pointer, step: int, filters: Filters, w: Pointer, first_row: int, column: int
) -> None:
    """One piece, as matrices of floats that are `step` apart."""
    width = min(filters.panel, filters.columns - column)
    tap = filters.depth * filters.columns
    for k in range(min(filters.chunk, filters.depth - first_row)):
        source = w + ((first_row + k) * filters.columns + column)
        row = piece + k * filters.panel
        if filters.transform == NO_TRANSFORM:
            for matrix in range(filters.matrices):
                copy(row + matrix * step, source + matrix * tap, width)
        else:
            down = filters.size * tap
            transform(filters.transform, width, row, FILTER_SIDE * step, step, source, down, tap)


@Routine
def wish_for_piece(wishes: Words, filters: Filters, w: Pointer, first_row: int, column: int) -> int:
    """Start a list of wishes with what `pack_piece` will read. Returns its length."""
    count = 0
    width = min(filters.panel, filters.columns - column)
    for tap in range(filters.taps):
        for k in range(first_row, min(first_row + filters.chunk, filters.depth)):
            row = w + (tap * filters.depth + k) * filters.columns
            count = wish_for(wishes, count, row + column, width)
    return count


@Kernel
def pack_filters(plan: Filters, task: int, scratch: Pointer, w: Pointer, pieces: Pointer) -> None:
    """A task is one piece."""
    panel, chunk = divmod(task, ceil_div(plan.depth, plan.chunk))
    piece = pieces + piece_at(plan, chunk * plan.chunk, panel * plan.panel)
    step = plan.chunk * plan.panel + LINE
    floats = scratch if plan.as_integers else piece
    pack_piece(floats, step, plan, w, chunk * plan.chunk, panel * plan.panel)
    if plan.as_integers:
        depth = min(plan.chunk, plan.depth - chunk * plan.chunk)
        for matrix in range(plan.matrices):
            target = piece + matrix * plan.matrix_step
            round_columns(target, floats + matrix * step, plan.panel, depth, plan.panel)


def packed(filters: Filters, w: jax.Array) -> jax.Array:
    """All the pieces."""
    size = filters.floats()
    scratch = filters.as_integers * filters.matrices * (filters.chunk * filters.panel + LINE)
    return pack_filters(
        filters, [w], [(size,)], tasks=filters.pieces(), cycles=size, scratch=scratch
    )[0]


def in_whole_vectors(w: jax.Array) -> jax.Array:
    """w with zeros after its last axis, so that a vector can be read anywhere in it."""
    extra = padded(w.shape[-1]) - w.shape[-1]
    return jnp.pad(w, [(0, 0)] * (w.ndim - 1) + [(0, extra)]) if extra else w
