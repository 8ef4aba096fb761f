"""Max pooling of channels-last images, and the two linear maps that its gradients need."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import AHEAD, LANES, THREADS, ceil_div, padded
from nnabla_core.engine.xla.kernels.layers import ConvLayer
from nnabla_core.engine.xla.kernels.tiles import Tiling
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    clear,
    inline,
    load_first,
    prefetch,
    splat,
    store_first,
    where_positive,
)

_FIND, _PICK, _SPREAD = range(3)


class Pooling(NamedTuple):
    """The plan of `visit_windows`. A task is some channels of one image."""

    windows: Tiling
    channels_per_task: int
    job: int


@Kernel
def visit_windows(
    plan: Pooling, task: int, scratch: Pointer, a: Pointer, b: Pointer, c: Pointer
) -> None:
    """The arrays are (x, y, places) to find, (x, places, y) to pick, and (y, places, x) to spread.

    A place numbers a pixel within its window, row by row.
    """
    down = plan.windows.down
    across = plan.windows.across
    channels = plan.windows.channels
    job = plan.job
    image, part = divmod(task, ceil_div(channels, plan.channels_per_task))
    first = part * plan.channels_per_task
    last = min(first + plan.channels_per_task, channels)
    x = (c if job == _SPREAD else a) + image * down.length * across.length * channels
    y = a if job == _SPREAD else b if job == _FIND else c
    places = c if job == _FIND else b
    for number in range(down.length * across.length if job == _SPREAD else 0):
        clear(x + (number * channels + first), last - first)

    for row in range(down.tiles):
        top = row * down.step - down.pad
        for column in range(across.tiles):
            left = column * across.step - across.pad
            at = ((image * down.tiles + row) * across.tiles + column) * channels + first
            is_first = True
            # Pixel by pixel, so that a large window is read in the order in which it is stored.
            for i in range(max(-top, 0), min(down.length - top, down.size)):
                for j in range(max(-left, 0), min(across.length - left, across.size)):
                    pixel = x + (((top + i) * across.length + left + j) * channels + first)
                    own = i * across.size + j
                    _visit(job, pixel, own, is_first, y + at, places + at, last - first)
                    is_first = False


@inline
def _visit(
    job: int, pixel: Pointer, own: int, is_first: bool, y: Pointer, places: Pointer, channels: int
) -> None:
    """Do the job for one pixel of a window, whose place is `own`."""
    for k in range(0, channels, LANES):
        lanes = channels - k
        prefetch(pixel + (k + AHEAD))
        seen = load_first(pixel + k, lanes)
        if is_first and job != _SPREAD:
            store_first(y + k, seen, lanes)
            if job == _FIND:
                store_first(places + k, splat(own), lanes)
            continue
        value = load_first(y + k, lanes)
        place = load_first(places + k, lanes)
        missed = (place - own) * (place - own)
        if job == _FIND:
            store_first(y + k, where_positive(seen - value, seen, value), lanes)
            store_first(places + k, where_positive(seen - value, splat(own), place), lanes)
        elif job == _PICK:
            store_first(y + k, where_positive(missed, value, seen), lanes)
        else:
            store_first(pixel + k, where_positive(missed, seen, seen + value), lanes)


def find(layer: ConvLayer, x: jax.Array) -> list[jax.Array]:
    """Each window's maximum, and its place. On a tie, the first is taken."""
    return _run(layer, _FIND, [x], [layer.y, layer.y])


def pick(layer: ConvLayer, x: jax.Array, places: jax.Array) -> jax.Array:
    """From each window, the pixel at its place."""
    return _run(layer, _PICK, [x, places], [layer.y])[0]


def spread(layer: ConvLayer, y: jax.Array, places: jax.Array) -> jax.Array:
    """The transpose of `pick`: zeros, to which each value is added at its place."""
    return _run(layer, _SPREAD, [y, places], [layer.x])[0]


def _run(
    layer: ConvLayer, job: int, inputs: list[jax.Array], outputs: list[tuple[int, ...]]
) -> list[jax.Array]:
    batch, *_, channels = layer.x
    channels_per_task = padded(ceil_div(channels, ceil_div(THREADS, batch)))
    plan = Pooling(layer.tilings(None, written="y")[0], channels_per_task, job)
    tasks = batch * ceil_div(channels, channels_per_task)
    return visit_windows(plan, inputs, outputs, tasks=tasks, cycles=math.prod(layer.x) / 2)
