"""Convolutions with one filter for each channel: blurs, pooled sums and separable layers.

A band of an image is gathered with its padding, so that the loop over the taps checks no edge.
A transposed convolution is a plain one for each phase of its output, with that phase's taps.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import jax
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import CACHE_FLOATS, LANES, LINE, ceil_div, padded
from nnabla_core.engine.xla.kernels.filters import in_whole_vectors
from nnabla_core.engine.xla.kernels.layers import ConvLayer
from nnabla_core.engine.xla.kernels.tiles import NO_TRANSFORM, Axis, Tiling, gather
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    Words,
    clear,
    load,
    load_first,
    prefetch,
    splat,
    store,
    store_first,
)

_AT_ONCE = 4  # pixels, which share the load of a weight
_TASKS = 16  # a fixed number, so that the order of the sums does not follow the number of cores


class Bands(NamedTuple):
    """The plan of both kernels. A task is a run of bands, which are the tiles of `source`."""

    source: Tiling
    bands: int
    bands_per_task: int
    rows: int
    """Of one phase of the output, in a band."""
    row_step: int
    """From the source of one of those rows to that of the next, in floats."""
    column_step: int
    height: int
    width: int
    phases_down: int
    phases_across: int
    taps: int
    fetches: int
    """Cache lines of the next band that are asked for with each few results."""


@Kernel
def filter_bands(
    plan: Bands, task: int, scratch: Pointer, table: Words, x: Pointer, w: Pointer, y: Pointer
) -> None:
    """For each phase, `table` has a count, and then each tap's offsets in the band and in w."""
    channels = plan.source.channels
    step = plan.column_step
    apart = plan.phases_across * channels
    for band in range(
        task * plan.bands_per_task, min((task + 1) * plan.bands_per_task, plan.bands)
    ):
        gather(scratch, 0, 0, plan.source, x, channels, band, 1, 0, scratch)
        image, part = divmod(band, plan.source.down.tiles)
        first_row = part * plan.rows * plan.phases_down
        down = plan.source.down
        top = min(part * down.step + down.size - down.pad, down.length)
        following = x + (image * down.length + top) * plan.source.across.length * channels
        for row in range(min(plan.rows * plan.phases_down, plan.height - first_row)):
            source_row, phase_down = divmod(row, plan.phases_down)
            for phase in range(plan.phases_across):
                entry = (phase_down * plan.phases_across + phase) * (1 + 2 * plan.taps)
                count = ceil_div(plan.width - phase, plan.phases_across)
                line = y + (
                    ((image * plan.height + first_row + row) * plan.width + phase) * channels
                )
                for column in range(0, count, _AT_ONCE):
                    corner = scratch + (source_row * plan.row_step + column * step)
                    for k in range(0, channels, LANES):
                        a = splat(0)
                        b = splat(0)
                        c = splat(0)
                        d = splat(0)
                        for tap in range(table[entry]):
                            source = corner + (table[entry + 1 + 2 * tap] + k)
                            weight = load(w + (table[entry + 2 + 2 * tap] + k))
                            a += weight * load(source)
                            b += weight * load(source + step)
                            c += weight * load(source + 2 * step)
                            d += weight * load(source + 3 * step)
                        target = line + (column * apart + k)
                        for i in range(_AT_ONCE):
                            prefetch(target + (i + 2 * _AT_ONCE) * apart)
                        for i in range(plan.fetches):
                            prefetch(following + i * LINE)
                        following += plan.fetches * LINE
                        store_first(target, a, channels - k)
                        if column + 1 < count:
                            store_first(target + apart, b, channels - k)
                        if column + 2 < count:
                            store_first(target + 2 * apart, c, channels - k)
                        if column + 3 < count:
                            store_first(target + 3 * apart, d, channels - k)


@Kernel
def correlate_bands(
    plan: Bands, task: int, scratch: Pointer, table: Words, x: Pointer, dy: Pointer, dw: Pointer
) -> None:
    """A task's share of the gradient of w. dw is (tasks, taps, channels in whole vectors)."""
    channels = plan.source.channels
    step = plan.column_step
    dw += task * plan.taps * padded(channels)
    clear(dw, plan.taps * padded(channels))
    for band in range(
        task * plan.bands_per_task, min((task + 1) * plan.bands_per_task, plan.bands)
    ):
        gather(scratch, 0, 0, plan.source, x, channels, band, 1, 0, scratch)
        image, part = divmod(band, plan.source.down.tiles)
        for row in range(min(plan.rows, plan.height - part * plan.rows)):
            line = dy + (image * plan.height + part * plan.rows + row) * plan.width * channels
            for column in range(0, plan.width, _AT_ONCE):
                corner = scratch + (row * plan.row_step + column * step)
                left = plan.width - column
                for k in range(0, channels, LANES):
                    slopes = line + (column * channels + k)
                    a = load_first(slopes, channels - k)
                    b = load_first(slopes + channels, channels - k) if left > 1 else splat(0)
                    c = load_first(slopes + 2 * channels, channels - k) if left > 2 else splat(0)
                    d = load_first(slopes + 3 * channels, channels - k) if left > 3 else splat(0)
                    for tap in range(plan.taps):
                        source = corner + (table[1 + 2 * tap] + k)
                        sums = dw + (table[2 + 2 * tap] + k)
                        near = a * load(source) + b * load(source + step)
                        far = c * load(source + 2 * step) + d * load(source + 3 * step)
                        store(sums, load(sums) + (near + far))


def convolve(layer: ConvLayer, x: jax.Array, w: jax.Array) -> jax.Array:
    """y. w is (height, width, 1, channels)."""
    return _run(filter_bands, layer, False, [x, in_whole_vectors(w)], layer.y)


def data_gradient(layer: ConvLayer, dy: jax.Array, w: jax.Array) -> jax.Array:
    """The gradient of x."""
    return _run(filter_bands, layer, True, [dy, in_whole_vectors(w)], layer.x)


def filter_gradient(layer: ConvLayer, x: jax.Array, dy: jax.Array) -> jax.Array:
    """Shares of the gradient of w, along a new first axis."""
    return _run(correlate_bands, layer, False, [x, dy], None)


def _taps_by_phase(layer: ConvLayer, axis: int, transposed: bool) -> list[dict[int, int]]:
    """For each phase of the result: from a tap to the pixel that it meets at the first output."""
    pixels = [tap * layer.dilation[axis] - layer.pad[axis] for tap in range(layer.w[axis])]
    if not transposed:
        return [dict(enumerate(pixels))]
    stride = layer.stride[axis]
    return [
        {tap: (phase - at) // stride for tap, at in enumerate(pixels) if (phase - at) % stride == 0}
        for phase in range(stride)
    ]


def _run(
    kernel: Kernel, layer: ConvLayer, transposed: bool, arrays: list[jax.Array], shape: Shape | None
) -> jax.Array:
    source, result = (layer.y, layer.x) if transposed else (layer.x, layer.y)
    channels = source[3]
    down, across = (_taps_by_phase(layer, axis, transposed) for axis in range(2))
    stride = (1, 1) if transposed else layer.stride

    def axis(i: int, phases: list[dict[int, int]], outputs: int, tiles: int) -> Axis:
        met = [pixel for phase in phases for pixel in phase.values()]
        size = (outputs - 1) * stride[i] + max(met) - min(met) + 1
        return Axis(source[i + 1], tiles, size, outputs * stride[i], -min(met), 1)

    columns = ceil_div(ceil_div(result[2], len(across)), _AT_ONCE) * _AT_ONCE
    width = axis(1, across, columns, 1)
    line = width.size * channels
    all_rows = ceil_div(result[1], len(down))
    parts = ceil_div(all_rows, max(CACHE_FLOATS // 4 // (line * stride[0]), 2 * layer.w[0]))
    rows = ceil_div(all_rows, parts)
    height = axis(0, down, rows, ceil_div(all_rows, rows))

    taps = layer.w[0] * layer.w[1]
    table = np.zeros((len(down) * len(across), 1 + 2 * taps), np.int64)
    for entry, (vertical, horizontal) in zip(table, itertools.product(down, across)):
        pairs = [
            (
                (y + height.pad) * line + (x + width.pad) * channels,
                (i * layer.w[1] + j) * padded(channels),
            )
            for (i, y), (j, x) in itertools.product(vertical.items(), horizontal.items())
        ]
        entry[: 1 + 2 * len(pairs)] = [len(pairs), *itertools.chain(*pairs)]

    bands = source[0] * height.tiles
    bands_per_task = ceil_div(bands, _TASKS)
    tasks = ceil_div(bands, bands_per_task)
    tiling = Tiling(height, width, channels, NO_TRANSFORM, 1)
    plan = Bands(
        source=tiling,
        bands=bands,
        bands_per_task=bands_per_task,
        rows=rows,
        row_step=stride[0] * line,
        column_step=stride[1] * channels,
        height=result[1],
        width=result[2],
        phases_down=len(down),
        phases_across=len(across),
        taps=taps,
        fetches=ceil_div(_AT_ONCE * math.prod(stride) * LANES, LINE * len(table)),
    )
    return kernel(
        plan,
        [table.view(np.uint32), *arrays],
        [shape or (tasks, *layer.w[:3], padded(channels))],
        tasks=tasks,
        cycles=math.prod(layer.y[:3]) * ceil_div(channels, LANES) * (taps + 20),
        scratch=height.size * line + LANES,
    )[0]
