"""Convolutions of channels-last images, and their two gradients.

A block of tiles goes from the input to the output within a core's cache: it is gathered into
matrices, multiplied by a panel of the filters, and scattered. Winograd's method and the direct one
differ only in their tilings.
"""

from __future__ import annotations

import math
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import (
    CACHE_FLOATS,
    HAS_INTEGER_PRODUCTS,
    LANES,
    THREADS,
    ceil_div,
    padded,
)
from nnabla_core.engine.xla.kernels.matrices import transposed
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.product import (
    SHORTEST,
    WIDEST,
    integer_product,
    panel_width,
    product,
    round_columns,
)
from nnabla_core.engine.xla.kernels.tiles import (
    NO_TRANSFORM,
    Axis,
    Finish,
    Tiling,
    gather,
    scatter,
    tile_scratch,
)
from nnabla_core.engine.xla.kernels.vectors import Pointer, clear, copy, inline
from nnabla_core.engine.xla.kernels.winograd import FILTER_SIDE, METHODS, Method, transform


def T(name, default):
    return float(os.environ.get(name, default))


_LINE = 16  # floats. This much between matrices keeps them out of each other's cache sets.
_FEWEST_FOR_INTEGERS = 48  # terms in a sum; fewer do not repay the rounding


class Layer(NamedTuple):
    """A convolution's shapes: x is (batch, height, width, in), w is (height, width, in, out)."""

    x: Shape
    w: Shape
    y: Shape
    pad: Shape
    stride: Shape
    dilation: Shape
    mixed: bool
    """Whether its products may be of 16-bit integers."""

    def method(self) -> Method | None:
        """Winograd's method, if it has one for this filter that beats the direct one."""
        is_square = self.w[0] == self.w[1] and self.stride[0] == self.stride[1]
        method = METHODS.get((self.w[0], self.stride[0]))
        if method is None or not is_square or max(self.dilation) > 1:
            return None
        if T("DIRECT", 0):
            return None
        return min(method, None, key=self.cycles)

    def cycles(self, method: Method | None) -> float:
        """An estimate of the time on one core. Two products of vectors take a cycle."""
        inputs, outputs = (ceil_div(channels, LANES) for channels in self.w[2:])
        if method is None:
            taps = self.w[0] * self.w[1]
            each = taps * (self.w[2] * outputs / 2 + 2 * inputs) + 4 * outputs + 30
            return math.prod(self.y[:3]) * each + 4 * taps * self.w[2] * outputs
        tiles = self.x[0] * math.prod(ceil_div(length, method.outputs) for length in self.y[1:3])
        each = method.inputs**2 * (self.w[2] * outputs * 0.6 + 4 * inputs + 4 * outputs + 4)
        return max(tiles, SHORTEST) * each + 120 * self.w[2] * outputs

    def tilings(self, method: Method | None, x_transform: int, y_transform: int) -> list[Tiling]:
        """Of x and of y."""
        outputs = 1 if method is None else method.outputs
        x_axes = []
        y_axes = []
        for i in range(2):
            tiles = ceil_div(self.y[i + 1], outputs)
            size = self.w[i] if method is None else method.inputs
            step = outputs * self.stride[i]
            x_axes.append(Axis(self.x[i + 1], tiles, size, step, self.pad[i], self.dilation[i]))
            y_axes.append(Axis(self.y[i + 1], tiles, outputs, outputs, 0, 1))
        side = 1 if method is None else method.inputs
        return [
            Tiling(x_axes[0], x_axes[1], self.x[3], x_transform, side),
            Tiling(y_axes[0], y_axes[1], self.y[3], y_transform, side),
        ]


class Filters(NamedTuple):
    """Filters (taps, depth, columns), cut into pieces of `chunk` rows and `panel` columns."""

    size: int
    """Taps along one side."""
    depth: int
    columns: int
    transform: int
    matrices: int
    """In each piece."""
    matrix_step: int
    chunk: int
    panel: int
    as_integers: bool


class Forward(NamedTuple):
    """The plan of `_convolve`. A task is a run of tiles and a run of panels."""

    source: Tiling
    target: Tiling
    filters: Filters
    finish: Finish
    filters_are_packed: bool
    tiles: int
    tiles_per_task: int
    panels_per_task: int
    block: int
    """Tiles that are in the cache at once."""
    positions: int
    row_step: int
    source_step: int
    """From one position's gathered matrix to the next's; 0 if they share one."""
    target_step: int
    clears_first: bool
    # Places in the scratch memory, which starts with the gathered matrices.
    products_at: int
    piece_at: int
    spare_at: int


@Routine
def pack_piece(
    piece: Pointer, step: int, filters: Filters, w: Pointer, first_row: int, first_column: int
) -> None:
    """One piece of the filters, transformed, as matrices that are `step` apart."""
    width = min(filters.panel, filters.columns - first_column)
    tap = filters.depth * filters.columns
    for k in range(min(filters.chunk, filters.depth - first_row)):
        source = w + ((first_row + k) * filters.columns + first_column)
        row = piece + k * filters.panel
        if filters.transform == NO_TRANSFORM:
            for matrix in range(filters.matrices):
                copy(row + matrix * step, source + matrix * tap, width)
        else:
            transform(
                filters.transform,
                width,
                row,
                FILTER_SIDE * step,
                step,
                source,
                filters.size * tap,
                tap,
            )


@Kernel
def pack_filters(plan: Filters, task: int, scratch: Pointer, w: Pointer, packed: Pointer) -> None:
    """All the pieces, in the order of their use."""
    panel, chunk = divmod(task, ceil_div(plan.depth, plan.chunk))
    piece = packed + task * plan.matrices * plan.matrix_step
    step = plan.chunk * plan.panel + _LINE
    pack_piece(
        scratch if plan.as_integers else piece,
        step,
        plan,
        w,
        chunk * plan.chunk,
        panel * plan.panel,
    )
    if plan.as_integers:
        depth = min(plan.chunk, plan.depth - chunk * plan.chunk)
        for matrix in range(plan.matrices):
            round_columns(
                piece + matrix * plan.matrix_step,
                scratch + matrix * step,
                plan.panel,
                depth,
                plan.panel,
            )


@inline
def _filter_matrix(position: int, side: int) -> int:
    """Which of a filter's matrices a tile's position meets."""
    if side <= FILTER_SIDE:
        return position
    row, column = divmod(position, side)
    return min(row, FILTER_SIDE - 1) * FILTER_SIDE + min(column, FILTER_SIDE - 1)


@Kernel
def convolve_tiles(
    plan: Forward,
    task: int,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    bias: Pointer,
    residual: Pointer,
    y: Pointer,
) -> None:
    """Gather, multiply and scatter."""
    filters = plan.filters
    target = plan.target
    span = plan.panels_per_task * filters.panel
    run, part = divmod(task, ceil_div(target.channels, span))
    first_tile = run * plan.tiles_per_task
    last_tile = min(first_tile + plan.tiles_per_task, plan.tiles)
    first_column = part * span
    last_column = min(first_column + span, target.channels)
    if plan.clears_first:
        tiles = target.down.tiles * target.across.tiles
        pixels = target.down.length * target.across.length
        for pixel in range(first_tile // tiles * pixels, last_tile // tiles * pixels):
            clear(y + (pixel * target.channels + first_column), last_column - first_column)

    products = scratch + plan.products_at
    spare = scratch + plan.spare_at
    piece_size = filters.matrices * filters.matrix_step
    for start in range(first_tile, last_tile, plan.block):
        rows = min(plan.block, last_tile - start)
        gather(
            scratch,
            plan.row_step,
            plan.source_step,
            plan.source,
            x,
            plan.source.channels,
            start,
            rows,
            filters.as_integers,
            spare,
        )
        packed = (
            w + first_column // filters.panel * ceil_div(filters.depth, filters.chunk) * piece_size
        )
        for column in range(first_column, last_column, filters.panel):
            width = min(filters.panel, last_column - column)
            for k in range(0, filters.depth, filters.chunk):
                piece = packed
                packed += piece_size
                if not plan.filters_are_packed:
                    piece = scratch + plan.piece_at
                    pack_piece(piece, filters.matrix_step, filters, w, k, column)
                _multiply(plan, products, scratch, piece, rows, k, width)
            scatter(
                y + column,
                target,
                width,
                start,
                rows,
                products,
                filters.panel,
                plan.target_step,
                plan.clears_first,
                plan.finish,
                bias + column,
                residual + column,
                spare,
            )


@inline
def _multiply(
    plan: Forward,
    products: Pointer,
    gathered: Pointer,
    piece: Pointer,
    rows: int,
    k: int,
    width: int,
) -> None:
    """For each position, add the product of its gathered matrix, from column k on, with a piece."""
    filters = plan.filters
    depth = min(filters.chunk, filters.depth - k)
    for position in range(plan.positions):
        c = products + position * plan.target_step
        a = gathered + position * plan.source_step
        b = piece + _filter_matrix(position, plan.source.side) * filters.matrix_step
        ahead = b + filters.matrix_step
        if filters.as_integers:
            scales = a + ceil_div(filters.depth, 2 * LANES) * LANES
            integer_product(
                c,
                filters.panel,
                a + k // 2,
                plan.row_step,
                1,
                b,
                filters.panel,
                rows,
                depth,
                width,
                k,
                ahead,
                scales,
            )
        else:
            product(
                c,
                filters.panel,
                a + k,
                plan.row_step,
                1,
                b,
                filters.panel,
                rows,
                depth,
                width,
                k,
                ahead,
            )


def convolve(
    layer: Layer,
    x: jax.Array,
    w: jax.Array,
    bias: jax.Array | None = None,
    residual: jax.Array | None = None,
    slope: float = 1.0,
    gain: float = 1.0,
) -> jax.Array:
    """gain * leaky_relu(y + bias + residual, slope). `bias` is (1 or batch, out)."""
    bias_step = 0 if bias is None or len(bias) == 1 else bias.shape[1]
    finish = Finish(bias is not None, bias_step, residual is not None, slope, gain)
    method = layer.method()
    if method is None:
        source, target = layer.tilings(None, NO_TRANSFORM, NO_TRANSFORM)
        w = w.reshape(1, -1, w.shape[3])  # a whole window is one row
    else:
        source, target = layer.tilings(method, method.b, method.a_transposed)
    return _run(layer, method, source, target, x, w, finish, bias, residual)


def data_gradient(layer: Layer, dy: jax.Array, w: jax.Array) -> jax.Array:
    """The gradient of x. Without a stride it is a convolution by the flipped, transposed filters."""
    if layer.stride == (1, 1):
        pad = tuple((k - 1) * d - p for k, d, p in zip(layer.w, layer.dilation, layer.pad))
        w = transposed(w, flip=True)
        return convolve(layer._replace(x=layer.y, w=w.shape, y=layer.x, pad=pad), dy, w)
    method = layer.method()
    if method is None:
        target, source = layer.tilings(None, NO_TRANSFORM, NO_TRANSFORM)
    else:
        target, source = layer.tilings(method, method.b_transposed, method.a)
    return _run(layer, method, source, target, dy, transposed(w), Finish(), None, None)


def _run(
    layer: Layer,
    method: Method | None,
    source: Tiling,
    target: Tiling,
    x: jax.Array,
    w: jax.Array,
    finish: Finish,
    bias: jax.Array | None,
    residual: jax.Array | None,
) -> jax.Array:
    """Choose the sizes of blocks and tasks, and call the kernels. w is (*taps, depth, columns)."""
    w = in_whole_vectors(w)
    depth, columns = w.shape[-2:]
    tiles_per_image = source.down.tiles * source.across.tiles
    tiles = len(x) * tiles_per_image
    gathered = source.side**2
    positions = target.pixels if method is None else gathered
    matrices = target.pixels if method is None else FILTER_SIDE**2

    # Filters that few tiles use are transformed as they are needed, and never leave the cache.
    are_packed = tiles > T("PACK", 48)
    as_integers = (
        layer.mixed and HAS_INTEGER_PRODUCTS and are_packed and depth >= _FEWEST_FOR_INTEGERS
    )
    panel = panel_width(columns, WIDEST if are_packed or method is None else int(T("WIDE", 2)))
    chunk = _even_part(
        depth,
        int(T("CHUNK", 128)) * (1 + as_integers)
        if are_packed or method is None
        else int(T("FLY", 64)),
        2,
    )
    matrix_step = (chunk // 2 + 1 if as_integers else chunk) * panel + _LINE
    which = NO_TRANSFORM if method is None else method.g
    filters = Filters(
        layer.w[0], depth, columns, which, matrices, matrix_step, chunk, panel, as_integers
    )
    if are_packed:
        pieces = ceil_div(depth, chunk) * ceil_div(columns, panel)
        size = pieces * matrices * matrix_step
        unrounded = as_integers * matrices * (chunk * panel + _LINE)
        (w,) = pack_filters(
            filters, [w], [(size,)], tasks=pieces, cycles=size / 2, scratch=unrounded
        )

    row_step = _row_step(ceil_div(depth, 2 * LANES) * LANES + LANES if as_integers else depth)
    fitting = int(T("CACHE", 1) * CACHE_FLOATS) // (gathered * row_step + positions * panel)
    block = min(max(fitting // 12 * 12, int(T("LEAST", 24))), 96) if are_packed else tiles
    overlaps = any(_overlaps(axis) or not _covers(axis) for axis in (target.down, target.across))
    if overlaps:  # then a task has whole images, so that no two threads add to one pixel
        tiles_per_task = tiles_per_image * max(block // tiles_per_image, 1)
    else:
        tiles_per_task = (
            _even_part(tiles, block, 2, THREADS if tiles >= 24 * THREADS else 1)
            if are_packed
            else tiles
        )
    block = _even_part(min(tiles_per_task, tiles), block, 2)
    runs = ceil_div(tiles, tiles_per_task)
    panels = ceil_div(columns, panel)
    panels_per_task = ceil_div(panels, ceil_div(THREADS, runs))

    rows = block + SHORTEST
    source_step = rows * row_step + _LINE
    target_step = rows * panel + _LINE
    products_at = gathered * source_step
    piece_at = products_at + positions * target_step
    spare_at = piece_at + (0 if are_packed else matrices * matrix_step)
    plan = Forward(
        source,
        target,
        filters,
        finish,
        are_packed,
        tiles,
        tiles_per_task,
        panels_per_task,
        block,
        positions,
        row_step,
        source_step if gathered > 1 else 0,
        target_step,
        not (_covers(target.down) and _covers(target.across)),
        products_at,
        piece_at,
        spare_at,
    )
    (y,) = convolve_tiles(
        plan,
        [x, w, bias, residual],
        [(len(x), target.down.length, target.across.length, target.channels)],
        tasks=runs * ceil_div(panels, panels_per_task),
        cycles=layer.cycles(method),
        scratch=spare_at + max(tile_scratch(source, source.channels), tile_scratch(target, panel)),
    )
    return y


def _overlaps(axis: Axis) -> bool:
    return axis.size > axis.step


def _covers(axis: Axis) -> bool:
    """Whether every pixel is in a tile."""
    reach = (axis.tiles - 1) * axis.step + axis.size - axis.pad
    return axis.dilation == 1 and axis.size >= axis.step and reach >= axis.length


def _even_part(total: int, most: int, unit: int, multiple: int = 1) -> int:
    """The size, in whole units, of the fewest equal parts of at most `most`: a `multiple` of them."""
    parts = ceil_div(ceil_div(total, most), multiple) * multiple
    return ceil_div(total, parts * unit) * unit


def _row_step(floats: int) -> int:
    """Rows a multiple of 1 KiB apart would all fall into a few cache sets."""
    floats = padded(floats)
    return floats + _LINE if floats % 256 == 0 else floats


def in_whole_vectors(w: jax.Array) -> jax.Array:
    """w with zeros after its last axis, so that a vector can be read anywhere in it."""
    extra = padded(w.shape[-1]) - w.shape[-1]
    return jnp.pad(w, [(0, 0)] * (w.ndim - 1) + [(0, extra)]) if extra else w


class Backward(NamedTuple):
    """The plan of `correlate_tiles`. A task is a run of tiles, some of x's channels, and a panel."""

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
    panel: int
    row_step: int
    x_step: int
    y_step: int
    sums_step: int
    # Places in the scratch memory, which starts with the sums.
    x_at: int
    y_at: int
    spare_at: int


@Kernel
def correlate_tiles(
    plan: Backward, task: int, scratch: Pointer, x: Pointer, dy: Pointer, dw: Pointer
) -> None:
    """The filter's gradient over one run of tiles. dw is (runs, taps, in, out in whole vectors)."""
    inputs = plan.x.channels
    outputs = padded(plan.y.channels)
    rest, panel = divmod(task, ceil_div(outputs, plan.panel))
    run, part = divmod(rest, ceil_div(inputs, plan.channels_per_task))
    first_channel = part * plan.channels_per_task
    channels = min(plan.channels_per_task, inputs - first_channel)
    column = panel * plan.panel
    width = min(plan.panel, plan.y.channels - column)
    is_direct = plan.transform == NO_TRANSFORM
    rows = plan.taps * channels if is_direct else channels

    left = scratch + plan.x_at
    right = scratch + plan.y_at
    spare = scratch + plan.spare_at
    clear(scratch, plan.x_at)
    last_tile = min((run + 1) * plan.tiles_per_task, plan.tiles)
    for start in range(run * plan.tiles_per_task, last_tile, plan.block):
        depth = min(plan.block, last_tile - start)
        gather(
            left,
            plan.row_step,
            plan.x_step,
            plan.x,
            x + first_channel,
            channels,
            start,
            depth,
            0,
            spare,
        )
        gather(right, plan.panel, plan.y_step, plan.y, dy + column, width, start, depth, 0, spare)
        for position in range(plan.x.side**2):
            c = scratch + _filter_matrix(position, plan.x.side) * plan.sums_step
            a = left + position * plan.x_step
            b = right + position * plan.y_step
            ahead = c + plan.sums_step
            if plan.as_integers:
                round_columns(a, a, plan.row_step, depth, rows)
                round_columns(b, b, plan.panel, depth, width)
                scales = a + (depth + 1) // 2 * plan.row_step
                integer_product(
                    c,
                    plan.panel,
                    a,
                    1,
                    plan.row_step,
                    b,
                    plan.panel,
                    rows,
                    depth,
                    width,
                    1,
                    ahead,
                    scales,
                )
            else:
                product(
                    c, plan.panel, a, 1, plan.row_step, b, plan.panel, rows, depth, width, 1, ahead
                )

    tap = inputs * outputs
    for channel in range(channels):
        target = dw + (run * plan.taps * tap + (first_channel + channel) * outputs + column)
        sums = scratch + channel * plan.panel
        if is_direct:
            for i in range(plan.taps):
                copy(target + i * tap, sums + i * channels * plan.panel, padded(width))
        else:
            transform(
                plan.transform,
                width,
                target,
                plan.size * tap,
                tap,
                sums,
                FILTER_SIDE * plan.sums_step,
                plan.sums_step,
            )


_TASKS = 8  # a fixed number, so that the order of the sums does not follow the number of cores


def filter_gradient(layer: Layer, x: jax.Array, dy: jax.Array) -> jax.Array:
    """Shares of the gradient of w, along a new first axis, and in whole vectors.

    Each task's sums stay in its cache, from its first tile to its last.
    """
    method = layer.method()
    inputs, outputs = layer.w[2:]
    taps = layer.w[0] * layer.w[1]
    panel = panel_width(outputs)
    if method is None:
        x_tiling, y_tiling = layer.tilings(None, NO_TRANSFORM, NO_TRANSFORM)
        channels = _even_part(inputs, max(1024 // taps, LANES), LANES)
        rows = taps * min(channels, inputs)
    else:
        x_tiling, y_tiling = layer.tilings(method, method.b, method.a)
        channels = _even_part(inputs, int(T("GC", 64)), LANES)
        rows = channels
    tiles = len(x) * x_tiling.down.tiles * x_tiling.across.tiles
    parts = ceil_div(inputs, channels) * ceil_div(outputs, panel)
    cycles = layer.cycles(method)
    runs = max(1, min(ceil_div(_TASKS, parts), tiles // 64, int(cycles // 100_000)))
    runs -= runs % 2 if runs > 1 and parts % 2 else 0
    tiles_per_task = ceil_div(tiles, runs)
    runs = ceil_div(tiles, tiles_per_task)

    positions = x_tiling.side**2
    row_step = _row_step(rows + SHORTEST if rows % LANES else rows)
    as_integers = (
        layer.mixed
        and HAS_INTEGER_PRODUCTS
        and min(rows, outputs, tiles_per_task) >= _FEWEST_FOR_INTEGERS
    )
    fitting = int(T("GB", 0.75) * CACHE_FLOATS) // (positions * (row_step + panel))
    block = _even_part(tiles_per_task, min(max(fitting, int(T("GL", 32))), 128), 2)
    x_step = block * row_step + _LINE
    y_step = block * panel + _LINE
    sums_step = (rows + SHORTEST) * panel + _LINE
    x_at = (1 if method is None else FILTER_SIDE**2) * sums_step
    y_at = x_at + positions * x_step
    spare_at = y_at + positions * y_step
    which = NO_TRANSFORM if method is None else method.g_transposed
    plan = Backward(
        x_tiling,
        y_tiling,
        layer.w[0],
        taps,
        which,
        as_integers,
        tiles,
        tiles_per_task,
        block,
        channels,
        panel,
        row_step,
        x_step,
        y_step,
        sums_step,
        x_at,
        y_at,
        spare_at,
    )
    (shares,) = correlate_tiles(
        plan,
        [x, dy],
        [(runs, *layer.w[:3], padded(outputs))],
        tasks=runs * parts,
        cycles=cycles,
        scratch=spare_at + max(tile_scratch(x_tiling, channels), tile_scratch(y_tiling, panel)),
    )
    return shares
