"""Products of matrices, as in dense layers, attention and Muon; and transposes."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import LANES, THREADS, ceil_div, padded
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.product import SHORTEST, panel_width, product
from nnabla_core.engine.xla.kernels.vectors import Pointer, as_words, copy, transpose_square

_SQUARE = LANES * LANES
_CHUNK = 128  # rows of a panel that stay in the L1 cache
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


class Factors(NamedTuple):
    """The plan of `multiply_panels`. A task is some rows and one panel of one product."""

    rows: int
    depth: int
    columns: int
    transpose_a: bool
    transpose_b: bool
    rows_per_task: int
    panel: int
    panels_per_task: int


@Kernel
def multiply_panels(
    plan: Factors, task: int, scratch: Pointer, a: Pointer, b: Pointer, c: Pointer
) -> None:
    """Both factors are copied a chunk at a time, since their own rows may share cache sets."""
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
    left = right + _CHUNK * plan.panel
    sums = left + height * (_CHUNK + LANES)
    for k in range(0, plan.depth, _CHUNK):
        depth = min(_CHUNK, plan.depth - k)
        if plan.transpose_a:
            for i in range(depth):
                copy(left + i * height, a + ((k + i) * plan.rows + first_row), rows)
        else:
            for i in range(rows):
                copy(left + i * (_CHUNK + LANES), a + ((first_row + i) * plan.depth + k), depth)
        a_row = 1 if plan.transpose_a else _CHUNK + LANES
        a_step = height if plan.transpose_a else 1
        for j in range(0, columns, plan.panel):
            width = min(plan.panel, columns - j)
            column = first_column + j
            if plan.transpose_b:
                transpose(
                    right,
                    plan.panel,
                    b + (column * plan.depth + k),
                    plan.depth,
                    width,
                    depth,
                    scratch,
                )
            else:
                for i in range(depth):
                    copy(right + i * plan.panel, b + ((k + i) * plan.columns + column), width)
            panel = sums + j * height
            product(
                panel,
                plan.panel,
                left,
                a_row,
                a_step,
                right,
                plan.panel,
                rows,
                depth,
                width,
                k,
                0,
                right,
                right,
                as_words(scratch),
                0,
            )
            if k + depth == plan.depth:
                for i in range(rows):
                    copy(c + (i * plan.columns + j), panel + i * plan.panel, width)


def multiply(a: jax.Array, b: jax.Array, transpose_a: bool, transpose_b: bool) -> jax.Array:
    """a @ b for two stacks of as many matrices, either of which may be stored transposed."""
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
    rows_per_task = ceil_div(rows, 2 * runs) * 2
    panels_per_task = ceil_div(panels, parts)
    plan = Factors(
        rows, depth, columns, transpose_a, transpose_b, rows_per_task, panel, panels_per_task
    )
    height = padded(rows_per_task + SHORTEST) | LANES
    return multiply_panels(
        plan,
        [a, b],
        [(*leading, rows, columns)],
        tasks=count * ceil_div(rows, rows_per_task) * ceil_div(panels, panels_per_task),
        cycles=count * (rows + 16) * depth * panels * panel / LANES / 2,
        scratch=2 * _SQUARE + _CHUNK * panel + height * (_CHUNK + LANES + panels_per_task * panel),
    )[0]
