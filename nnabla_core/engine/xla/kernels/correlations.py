"""The gradient of a convolution's filters: products of tiles of x and of dy, summed over tiles."""

from __future__ import annotations

from typing import NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import (
    CACHE_FLOATS,
    HAS_AVX512,
    LANES,
    LINE,
    ceil_div,
    even_part,
    padded,
    row_step,
)
from nnabla_core.engine.xla.kernels.filters import matrix_at
from nnabla_core.engine.xla.kernels.layers import ConvLayer
from nnabla_core.engine.xla.kernels.product import SHORTEST, panel_width, product, round_columns
from nnabla_core.engine.xla.kernels.tiles import (
    NO_TRANSFORM,
    Tiling,
    gather,
    tile_scratch,
    wish_for_tiles,
    wish_scratch,
)
from nnabla_core.engine.xla.kernels.vectors import Pointer, as_words, clear, copy
from nnabla_core.engine.xla.kernels.winograd import FILTER_SIDE, transform

_SUMS = 64 * 64  # for each position; 36 of these fill half of the cache
_SPAN = 64  # the most channels of dy in a task
# In a block, as floats and as integers. CPUs without AVX-512 mostly lack the cache for the sums.
_FEWEST_TILES = (16, 44) if HAS_AVX512 else (40, 64)
_TASKS = 8  # a fixed number, so that the order of the sums does not follow the number of cores


class Places(NamedTuple):
    """A thread's memory. It starts with the sums. A step is from one position to the next."""

    sums_step: int
    x: int
    x_step: int
    row_step: int
    y: int
    y_step: int
    wishes: int
    spare: int


class CorrelationPlan(NamedTuple):
    """The plan of `correlate_tiles`. A task is a run of tiles, and some channels of x and of dy."""

    x: Tiling
    y: Tiling
    size: int
    taps: int
    transform: int
    as_integers: bool
    tiles: int
    tiles_per_task: int
    block: int
    channels_per_task: int
    span: int
    """Channels of dy in a task. Several narrow panels share the work of gathering x."""
    panel: int
    places: Places


@Kernel
def correlate_tiles(
    plan: CorrelationPlan, task: int, scratch: Pointer, x: Pointer, dy: Pointer, dw: Pointer
) -> None:
    """One run's share of the gradient. dw is (runs, taps, in, out in whole vectors)."""
    at = plan.places
    inputs = plan.x.channels
    outputs = padded(plan.y.channels)
    rest, stripe = divmod(task, ceil_div(outputs, plan.span))
    run, part = divmod(rest, ceil_div(inputs, plan.channels_per_task))
    first_channel = part * plan.channels_per_task
    channels = min(plan.channels_per_task, inputs - first_channel)
    column = stripe * plan.span
    width = min(plan.span, plan.y.channels - column)
    panels = ceil_div(width, plan.panel)
    is_direct = plan.transform == NO_TRANSFORM
    rows = plan.taps * channels if is_direct else channels
    positions = plan.x.side**2
    x += first_channel
    dy += column

    wishes = as_words(scratch + at.wishes)
    spare = scratch + at.spare
    clear(scratch, at.x)
    last_tile = min((run + 1) * plan.tiles_per_task, plan.tiles)
    for start in range(run * plan.tiles_per_task, last_tile, plan.block):
        depth = min(plan.block, last_tile - start)
        gather(scratch + at.x, at.row_step, at.x_step, plan.x, x, channels, start, depth, 0, spare)
        gather(scratch + at.y, plan.span, at.y_step, plan.y, dy, width, start, depth, 0, spare)
        following = min(plan.block, last_tile - start - depth)
        count = wish_for_tiles(wishes, 0, plan.x, x, channels, start + depth, following)
        count = wish_for_tiles(wishes, count, plan.y, dy, width, start + depth, following)
        share = count // (positions * panels)
        for position in range(positions):
            c = scratch + matrix_at(position, plan.x.side) * at.sums_step
            a = scratch + (at.x + position * at.x_step)
            b = scratch + (at.y + position * at.y_step)
            if plan.as_integers:
                round_columns(a, a, at.row_step, depth, rows)
                round_columns(b, b, plan.span, depth, width)
            scales = a + ceil_div(depth, 2) * at.row_step
            for j in range(0, width, plan.panel):
                product(
                    c + j,
                    plan.span,
                    a,
                    1,
                    at.row_step,
                    b + j,
                    plan.span,
                    rows,
                    depth,
                    min(plan.panel, width - j),
                    1,
                    plan.as_integers,
                    scales,
                    c + (at.sums_step + j * rows),
                    wishes + (position * panels + j // plan.panel) * share,
                    share,
                )

    tap = inputs * outputs
    for channel in range(channels):
        target = dw + (run * plan.taps * tap + (first_channel + channel) * outputs + column)
        sums = scratch + channel * plan.span
        if is_direct:
            for i in range(plan.taps):
                copy(target + i * tap, sums + i * channels * plan.span, padded(width))
        else:
            down = FILTER_SIDE * at.sums_step
            transform(plan.transform, width, target, plan.size * tap, tap, sums, down, at.sums_step)


def filter_gradient(layer: ConvLayer, x: jax.Array, dy: jax.Array) -> jax.Array:
    """Shares of the gradient of w, along a new first axis, with its last in whole vectors.

    A task has so few channels that its sums stay in the cache from its first tile to its last.
    """
    layer = layer.in_long_rows(keeps_images=False)
    method = layer.method()
    x_tiling, y_tiling = layer.tilings(method, written="w")
    inputs, outputs = layer.w[2:]
    taps = layer.w[0] * layer.w[1]
    tiles = layer.x[0] * x_tiling.down.tiles * x_tiling.across.tiles
    span = even_part(padded(outputs), _SPAN, LANES)
    if method is None:
        as_integers = layer.takes_integers(taps * inputs, outputs, tiles)
        channels = even_part(inputs, max(1024 // taps, LANES), LANES)
        rows = taps * min(channels, inputs)
    else:  # each tile is rounded anew for each task, which pays only for many channels
        as_integers = layer.takes_integers(inputs // 2, outputs, tiles)
        channels = even_part(
            inputs, padded((2 if as_integers else 1) * _SUMS // span - LANES + 1), LANES
        )
        rows = channels

    parts = ceil_div(inputs, channels) * ceil_div(outputs, span)
    cycles = layer.cycles(method)
    runs = max(1, min(ceil_div(_TASKS, parts), tiles // 64, int(cycles // 100_000)))
    if runs > 1 and runs * parts % 2:
        runs += 1
    tiles_per_task = ceil_div(tiles, runs)
    runs = ceil_div(tiles, tiles_per_task)

    positions = x_tiling.side**2
    step = row_step(rows)
    fitting = int(0.4 * CACHE_FLOATS) // (positions * (step + span))
    block = even_part(tiles_per_task, min(max(fitting, _FEWEST_TILES[as_integers]), 128), 2)
    sums_step = (rows + SHORTEST) * span + LINE
    x_at = (1 if method is None else FILTER_SIDE**2) * sums_step
    x_step = block * step + LINE
    y_at = x_at + positions * x_step
    y_step = block * span + LINE
    wishes = y_at + positions * y_step
    spare = wishes + wish_scratch(x_tiling, channels, block) + wish_scratch(y_tiling, span, block)
    plan = CorrelationPlan(
        x_tiling,
        y_tiling,
        layer.w[0],
        taps,
        NO_TRANSFORM if method is None else method.g_transposed,
        as_integers,
        tiles,
        tiles_per_task,
        block,
        channels,
        span,
        panel_width(span),
        Places(sums_step, x_at, x_step, step, y_at, y_step, wishes, spare),
    )
    return correlate_tiles(
        plan,
        [x, dy],
        [(runs, *layer.w[:3], padded(outputs))],
        tasks=runs * parts,
        cycles=cycles,
        scratch=spare + max(tile_scratch(x_tiling, channels), tile_scratch(y_tiling, span)),
    )[0]
