"""Products of matrices, as in dense layers, attention and Muon; transposes and joins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import (
    HAS_INTEGER_PRODUCTS,
    LANES,
    THREADS,
    ceil_div,
    padded,
)
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.product import (
    DEEPEST,
    SHORTEST,
    panel_width,
    product,
    round_columns,
    round_rows,
)
from nnabla_core.engine.xla.kernels.tiles import wish_for
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    Words,
    as_words,
    copy,
    inline,
    transpose_square,
)

_SQUARE = LANES * LANES
_WISHES = 2048  # floats, for the addresses of one piece
_FEWEST_FOR_INTEGERS = 96  # rows and columns; fewer do not repay rounding both factors
_MOST_ROWS = 480  # of the result, which with a chunk of `a` stay in the L2 cache


@Routine
def transpose(
    target: Pointer,
    target_row: int,
    source: Pointer,
    source_row: int,
    rows: int,
    columns: int,
    scratch: Pointer,
) -> None:
    """target[:columns, :rows] = source[:rows, :columns]ᵀ. It needs two squares of scratch."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            height = min(LANES, rows - i)
            width = min(LANES, columns - j)
            square = source + (i * source_row + j)
            place = target + (j * target_row + i)
            if height == LANES and width == LANES:
                transpose_square(place, target_row, square, source_row)
                continue
            for row in range(height):
                copy(scratch + row * LANES, square + row * source_row, width)
            transpose_square(scratch + _SQUARE, LANES, scratch, LANES)
            for row in range(width):
                copy(place + row * target_row, scratch + (_SQUARE + row * LANES), height)


class Stack(NamedTuple):
    """Matrices, one after another."""

    matrices: int
    rows: int
    columns: int
    flip: bool


@Kernel
def transpose_each(plan: Stack, task: int, scratch: Pointer, x: Pointer, y: Pointer) -> None:
    """A task is one matrix."""
    size = plan.rows * plan.columns
    place = plan.matrices - 1 - task if plan.flip else task
    transpose(
        y + place * size, plan.rows, x + task * size, plan.columns, plan.rows, plan.columns, scratch
    )


def transposed(x: jax.Array, flip: bool = False) -> jax.Array:
    """x with its last two axes swapped. `flip` reverses all the others."""
    *leading, rows, columns = x.shape
    plan = Stack(math.prod(leading), rows, columns, flip)
    shape = (*leading, columns, rows)
    return transpose_each(
        plan, [x], [shape], tasks=plan.matrices, cycles=x.size, scratch=2 * _SQUARE
    )[0]


class Slabs(NamedTuple):
    """The plan of `reverse_slab`: an array (first, middle, short), or the reverse of that."""

    first: int
    middle: int
    short: int
    short_comes_last: bool


@Kernel
def reverse_slab(plan: Slabs, task: int, scratch: Pointer, x: Pointer, y: Pointer) -> None:
    """A task is a slab of LANES along the middle axis. It passes through a transposed copy."""
    start = task * LANES
    count = min(LANES, plan.middle - start)
    slab = scratch + 2 * _SQUARE
    step = padded(plan.first) + LANES
    row = plan.middle * plan.short
    if plan.short_comes_last:
        transpose(slab, step, x + start * plan.short, row, plan.first, count * plan.short, scratch)
    for k in range(plan.short):
        at = (k * plan.middle + start) * plan.first
        rows = slab + k * step
        if plan.short_comes_last:
            _copy_rows(y + at, plan.first, rows, plan.short * step, count, plan.first)
        else:
            _copy_rows(rows, plan.short * step, x + at, plan.first, count, plan.first)
    if not plan.short_comes_last:
        transpose(y + start * plan.short, row, slab, step, count * plan.short, plan.first, scratch)


def with_reversed_axes(x: jax.Array) -> jax.Array:
    """x.T for three axes, as between filters (out, in, taps) and (taps, in, out)."""
    short, first = sorted([x.shape[0], x.shape[2]])
    plan = Slabs(first, x.shape[1], short, x.shape[2] == short)
    tasks = ceil_div(plan.middle, LANES)
    scratch = 2 * _SQUARE + LANES * short * (padded(first) + LANES)
    return reverse_slab(plan, [x], [x.shape[::-1]], tasks=tasks, cycles=x.size, scratch=scratch)[0]


class Columns(NamedTuple):
    """The plan of `move_columns`: a matrix whose columns are those of a left and a right one."""

    rows: int
    rows_per_task: int
    left: int
    right: int
    joins: bool


@Kernel
def move_columns(
    plan: Columns, task: int, scratch: Pointer, x: Pointer, y: Pointer, z: Pointer
) -> None:
    """Join x and y into z, or else split x into y and z."""
    for row in range(task * plan.rows_per_task, min((task + 1) * plan.rows_per_task, plan.rows)):
        whole = (z if plan.joins else x) + row * (plan.left + plan.right)
        left = (x if plan.joins else y) + row * plan.left
        right = (y if plan.joins else z) + row * plan.right
        if plan.joins:
            copy(whole, left, plan.left)
            copy(whole + plan.left, right, plan.right)
        else:
            copy(left, whole, plan.left)
            copy(right, whole + plan.left, plan.right)


def moved_columns(arrays: Sequence[jax.Array], left: int, right: int) -> list[jax.Array]:
    """Two arrays joined along their last axes, which are this long; or one split into two."""
    leading = arrays[0].shape[:-1]
    rows = math.prod(leading)
    plan = Columns(rows, ceil_div(rows, 4 * THREADS), left, right, len(arrays) == 2)
    shapes = [(*leading, width) for width in ([left + right] if plan.joins else [left, right])]
    tasks = ceil_div(rows, plan.rows_per_task)
    return move_columns(plan, arrays, shapes, tasks=tasks, cycles=rows * (left + right))


class Factors(NamedTuple):
    """The plan of `multiply_panels`. A task is some rows and one panel of one product."""

    rows: int
    depth: int
    columns: int
    transpose_a: bool
    transpose_b: bool
    as_integers: bool
    rows_per_task: int
    panel: int
    panels_per_task: int


@Kernel
def multiply_panels(
    plan: Factors, task: int, scratch: Pointer, a: Pointer, b: Pointer, c: Pointer
) -> None:
    """b is copied a piece at a time. a and c are too, unless the product's blocks fit them."""
    span = plan.panels_per_task * plan.panel
    rest, part = divmod(task, ceil_div(plan.columns, span))
    matrix, run = divmod(rest, ceil_div(plan.rows, plan.rows_per_task))
    first_row = run * plan.rows_per_task
    rows = min(plan.rows_per_task, plan.rows - first_row)
    first_column = part * span
    columns = min(span, plan.columns - first_column)
    a += matrix * plan.rows * plan.depth
    b += matrix * plan.depth * plan.columns
    c += (matrix * plan.rows + first_row) * plan.columns + first_column

    height = padded(plan.rows_per_task + SHORTEST) | LANES
    right = scratch + 2 * _SQUARE
    copied = right + DEEPEST * plan.panel + _WISHES
    sums = copied + height * (DEEPEST + LANES)
    wishes = as_words(right + DEEPEST * plan.panel)
    reads_a = rows % SHORTEST == 0 and not (plan.transpose_a or plan.as_integers)
    writes_c = rows % SHORTEST == 0 and columns % LANES == 0
    for k in range(0, plan.depth, DEEPEST):
        depth = min(DEEPEST, plan.depth - k)
        left = copied
        a_row = DEEPEST + LANES
        a_step = 1
        row_scales = copied
        if reads_a:
            left = a + (first_row * plan.depth + k)
            a_row = plan.depth
        elif plan.transpose_a:
            _copy_rows(left, height, a + (k * plan.rows + first_row), plan.rows, depth, rows)
            a_row = 1
            a_step = height
            if plan.as_integers:
                round_columns(left, left, height, depth, rows)
                row_scales += ceil_div(depth, 2) * height
        elif plan.as_integers:
            round_rows(left, a_row, a + (first_row * plan.depth + k), plan.depth, rows, depth)
            row_scales += ceil_div(depth, 2 * LANES) * LANES
        else:
            _copy_rows(left, a_row, a + (first_row * plan.depth + k), plan.depth, rows, depth)

        for j in range(0, columns, plan.panel):
            width = min(plan.panel, columns - j)
            piece = _piece(plan, b, k, first_column + j)
            if plan.transpose_b:
                transpose(right, plan.panel, piece, plan.depth, width, depth, scratch)
            else:
                _copy_rows(right, plan.panel, piece, plan.columns, depth, width)
            if plan.as_integers:
                round_columns(right, right, plan.panel, depth, width)
            is_last = j + width == columns
            following = _piece(plan, b, k + is_last * depth, first_column + (j + width) % columns)
            count = _wish_for_piece(wishes, plan, following)
            target = c + j if writes_c else sums + j * height
            c_row = plan.columns if writes_c else plan.panel
            product(
                target,
                c_row,
                left,
                a_row,
                a_step,
                right,
                plan.panel,
                rows,
                depth,
                width,
                k,
                plan.as_integers,
                row_scales,
                right,
                wishes,
                count,
            )
            if k + depth == plan.depth and not writes_c:
                _copy_rows(c + j, plan.columns, target, plan.panel, rows, width)


@inline
def _copy_rows(
    target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, floats: int
) -> None:
    for i in range(rows):
        copy(target + i * target_row, source + i * source_row, floats)


@inline
def _piece(plan: Factors, b: Pointer, row: int, column: int) -> Pointer:
    return b + (column * plan.depth + row if plan.transpose_b else row * plan.columns + column)


@inline
def _wish_for_piece(wishes: Words, plan: Factors, piece: Pointer) -> int:
    depth = min(DEEPEST, plan.depth)
    count = 0
    for i in range(plan.panel if plan.transpose_b else depth):
        if plan.transpose_b:
            count = wish_for(wishes, count, piece + i * plan.depth, depth)
        else:
            count = wish_for(wishes, count, piece + i * plan.columns, plan.panel)
    return count


def multiply(
    a: jax.Array, b: jax.Array, transpose_a: bool, transpose_b: bool, mixed: bool
) -> jax.Array:
    """a @ b for two stacks of as many matrices, either of which may be stored transposed.

    With `mixed`, the products may be of 16-bit integers.
    """
    *leading, rows, depth = a.swapaxes(-1, -2).shape if transpose_a else a.shape
    columns = b.shape[-2 if transpose_b else -1]
    count = math.prod(leading)
    panel = panel_width(columns)
    panels = ceil_div(columns, panel)
    runs = ceil_div(rows, _MOST_ROWS)
    parts = ceil_div(panels * panel, 256)
    while count * runs * parts % THREADS and count * runs * parts < 4 * THREADS:
        if rows / runs >= max(columns / parts, 24):
            runs += 1
        elif parts < panels:
            parts += 1
        else:
            break
    rows_per_task = ceil_div(rows, SHORTEST * runs) * SHORTEST
    panels_per_task = ceil_div(panels, parts)
    is_large = min(rows, columns, 2 * depth) >= _FEWEST_FOR_INTEGERS
    forms = (transpose_a, transpose_b, mixed and HAS_INTEGER_PRODUCTS and is_large)
    plan = Factors(rows, depth, columns, *forms, rows_per_task, panel, panels_per_task)
    height = padded(rows_per_task + SHORTEST) | LANES
    return multiply_panels(
        plan,
        [a, b],
        [(*leading, rows, columns)],
        tasks=count * ceil_div(rows, rows_per_task) * ceil_div(panels, panels_per_task),
        cycles=count * (rows + 16) * depth * panels * panel / LANES / 2,
        scratch=2 * _SQUARE
        + _WISHES
        + DEEPEST * panel
        + height * (DEEPEST + LANES + panels_per_task * panel),
    )[0]
