"""The softmax and the layer norm along the last axis, and their gradients, a row at a time."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import AHEAD, LANES, THREADS, ceil_div, padded
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    exp,
    first_lanes,
    inline,
    largest,
    load,
    load_first,
    prefetch,
    splat,
    sqrt,
    store,
    store_first,
    total,
    where_positive,
)


class RowPlan(NamedTuple):
    """The plan of both kernels."""

    rows: int
    rows_per_task: int
    length: int
    is_softmax: bool
    eps: float


@inline
def _softmax(y: Pointer, x: Pointer, length: int, scratch: Pointer) -> None:
    lowest = splat(-math.inf)
    top = lowest
    for k in range(0, length, LANES):
        prefetch(x + (k + AHEAD))
        value = first_lanes(load_first(x + k, length - k), length - k, lowest)
        top = where_positive(value - top, value, top)
        store(scratch + k, value)
    top = splat(largest(top))
    sums = splat(0)
    for k in range(0, length, LANES):
        prefetch(y + (k + AHEAD))
        value = exp(load(scratch + k) - top)
        sums += value
        store(scratch + k, value)
    inverse = 1 / splat(total(sums))
    for k in range(0, length, LANES):
        store_first(y + k, load(scratch + k) * inverse, length - k)


@inline
def _normalise(y: Pointer, x: Pointer, length: int, eps: float, inverse: Pointer) -> None:
    sums = splat(0)
    for k in range(0, length, LANES):
        prefetch(x + (k + AHEAD))
        sums += load_first(x + k, length - k)
    mean = splat(total(sums) / length)
    squares = splat(0)
    for k in range(0, length, LANES):
        centred = first_lanes(load_first(x + k, length - k) - mean, length - k, splat(0))
        squares += centred * centred
    factor = 1 / sqrt(splat(total(squares) / length + eps))
    store_first(inverse, factor, 1)
    for k in range(0, length, LANES):
        store_first(y + k, (load_first(x + k, length - k) - mean) * factor, length - k)


@Kernel
def normalise_rows(
    plan: RowPlan, task: int, scratch: Pointer, x: Pointer, y: Pointer, inverses: Pointer
) -> None:
    """y, and for a layer norm, 1 / each row's deviation."""
    length = plan.length
    for row in range(task * plan.rows_per_task, min((task + 1) * plan.rows_per_task, plan.rows)):
        if plan.is_softmax:
            _softmax(y + row * length, x + row * length, length, scratch)
        else:
            _normalise(y + row * length, x + row * length, length, plan.eps, inverses + row)


@Kernel
def differentiate_rows(
    plan: RowPlan,
    task: int,
    scratch: Pointer,
    y: Pointer,
    inverses: Pointer,
    dy: Pointer,
    dx: Pointer,
) -> None:
    """A softmax has dx = y (dy - Σ y dy), and a norm (dy - mean dy - y mean(y dy)) / deviation."""
    length = plan.length
    for row in range(task * plan.rows_per_task, min((task + 1) * plan.rows_per_task, plan.rows)):
        end = (row + 1) * length
        plain = splat(0)
        weighted = splat(0)
        for at in range(row * length, end, LANES):
            prefetch(y + (at + AHEAD))
            prefetch(dy + (at + AHEAD))
            slope = load_first(dy + at, end - at)
            plain += slope
            weighted += slope * load_first(y + at, end - at)
        share = 1.0 if plan.is_softmax else 1 / length
        plain = splat(total(plain) * share)
        weighted = splat(total(weighted) * share)
        for at in range(row * length, end, LANES):
            value = load_first(y + at, end - at)
            slope = load_first(dy + at, end - at)
            if plan.is_softmax:
                store_first(dx + at, value * (slope - weighted), end - at)
            else:
                store_first(dx + at, (slope - plain - value * weighted) * inverses[row], end - at)


def _run(
    kernel: Kernel, eps: float | None, arrays: list[jax.Array], outputs: int
) -> list[jax.Array]:
    shape = arrays[0].shape
    *leading, length = shape
    rows = math.prod(leading)
    plan = RowPlan(rows, ceil_div(rows, 4 * THREADS), length, eps is None, eps or 0.0)
    tasks = ceil_div(rows, plan.rows_per_task)
    shapes = [shape, tuple(leading)][:outputs]
    return kernel(
        plan, arrays, shapes, tasks=tasks, cycles=2 * rows * length, scratch=padded(length)
    )


def normalise(eps: float | None, x: jax.Array) -> list[jax.Array]:
    """The layer norm with this eps, or with None the softmax; and what the gradient needs."""
    return _run(normalise_rows, eps, [x], 2)


def differentiate(eps: float | None, y: jax.Array, inverses: jax.Array, dy: jax.Array) -> jax.Array:
    """The gradient of x, from the results of `normalise`."""
    return _run(differentiate_rows, eps, [y, inverses, dy], 1)[0]
