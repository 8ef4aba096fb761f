"""Convolutions of channels-last images, and their transposes.

A block of tiles goes from the input to the output within a core's cache: it is gathered into
matrices, multiplied by a panel of the filters, and scattered. Winograd's method and the direct one
differ only in their tilings.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.correlations import filter_gradient
from nnabla_core.engine.xla.kernels.cpu import (
    CACHE_FLOATS,
    LANES,
    LINE,
    THREADS,
    ceil_div,
    even_part,
    padded,
    row_step,
)
from nnabla_core.engine.xla.kernels.filters import (
    Filters,
    in_whole_vectors,
    matrix_at,
    pack_piece,
    packed,
    piece_at,
    wish_for_piece,
)
from nnabla_core.engine.xla.kernels.layers import ConvLayer
from nnabla_core.engine.xla.kernels.matrices import transposed
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.product import DEEPEST, SHORTEST, WIDEST, panel_width, product
from nnabla_core.engine.xla.kernels.tiles import (
    NO_TRANSFORM,
    Finish,
    Tiling,
    gather,
    scatter,
    scatter_pixels,
    tile_scratch,
    wish_for_tiles,
    wish_scratch,
)
from nnabla_core.engine.xla.kernels.vectors import Pointer, Words, as_words, clear, inline
from nnabla_core.engine.xla.kernels.winograd import FILTER_SIDE, Method

__all__ = ["ConvLayer", "convolve", "data_gradient", "filter_gradient", "filters_of", "pack"]

_FEW_TILES = 64  # up to here, filters are transformed as they are needed and never leave the cache
_SMALL_FILTERS = 2**15  # numbers in one tap; these, and integers, repay packing a little sooner
# Where panels are narrow, several in turn use a gathered matrix while it is still in the cache.
_PANELS_IN_A_STRIPE = 64 // (WIDEST * LANES)


class TaskSplit(NamedTuple):
    """A task is a run of tiles and a run of panels. It takes its tiles a block at a time."""

    tiles: int
    tiles_per_task: int
    panels_per_task: int
    block: int
    stripe: int
    """The columns that are multiplied and scattered together: one panel, or a few."""


class Scratch(NamedTuple):
    """A thread's memory. It starts with the gathered matrices."""

    row_step: int
    source_step: int
    """From one position's gathered matrix to the next's; 0 if they share one."""
    products: int
    target_step: int
    piece: int
    wishes: int
    spare: int


class Forward(NamedTuple):
    """The plan of `convolve_tiles`."""

    source: Tiling
    target: Tiling
    filters: Filters
    are_packed: bool
    positions: int
    """Products for each tile."""
    clears_first: bool
    """Whether some pixels of the target are in no tile."""
    is_pixelwise: bool
    """Whether each tile of the target is one pixel."""
    finish: Finish
    schedule: TaskSplit
    scratch: Scratch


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
    source = plan.source
    target = plan.target
    schedule = plan.schedule
    at = plan.scratch
    span = schedule.panels_per_task * filters.panel
    run, part = divmod(task, ceil_div(target.channels, span))
    first_tile = run * schedule.tiles_per_task
    last_tile = min(first_tile + schedule.tiles_per_task, schedule.tiles)
    first_column = part * span
    last_column = min(first_column + span, target.channels)
    if plan.clears_first:
        _clear_images(y + first_column, target, last_column - first_column, first_tile, last_tile)

    wishes = as_words(scratch + at.wishes)
    spare = scratch + at.spare
    for start in range(first_tile, last_tile, schedule.block):
        rows = min(schedule.block, last_tile - start)
        gather(
            scratch,
            at.row_step,
            at.source_step,
            source,
            x,
            source.channels,
            start,
            rows,
            filters.as_integers,
            spare,
        )
        for column in range(first_column, last_column, schedule.stripe):
            width = min(schedule.stripe, last_column - column)
            for k in range(0, filters.depth, filters.chunk):
                if plan.are_packed:
                    piece = w + piece_at(filters, k, column)
                else:
                    piece = scratch + at.piece
                    pack_piece(piece, filters.matrix_step, filters, w, k, column)
                count = wish_ahead(
                    plan, wishes, x, w, residual, y, start, rows, k, column, last_column
                )
                _multiply(plan, scratch, piece, rows, k, width, wishes, count)
            _write(plan, scratch, y + column, bias + column, residual + column, width, start, rows)


@inline
def _write(
    plan: Forward,
    scratch: Pointer,
    y: Pointer,
    bias: Pointer,
    residual: Pointer,
    width: int,
    start: int,
    rows: int,
) -> None:
    """Move one stripe's products into the images."""
    at = plan.scratch
    products = scratch + at.products
    stripe = plan.schedule.stripe
    target = plan.target
    if plan.is_pixelwise:
        scatter_pixels(y, target, width, start, rows, products, stripe, plan.finish, bias, residual)
        return
    scatter(
        y,
        target,
        width,
        start,
        rows,
        products,
        stripe,
        at.target_step,
        plan.clears_first,
        plan.finish,
        bias,
        residual,
        scratch + at.spare,
    )


@inline
def _clear_images(
    y: Pointer, tiling: Tiling, channels: int, first_tile: int, last_tile: int
) -> None:
    tiles = tiling.down.tiles * tiling.across.tiles
    pixels = tiling.down.length * tiling.across.length
    for pixel in range(first_tile // tiles * pixels, last_tile // tiles * pixels):
        clear(y + pixel * tiling.channels, channels)


@Routine
def wish_ahead(
    plan: Forward,
    wishes: Words,
    x: Pointer,
    w: Pointer,
    residual: Pointer,
    y: Pointer,
    start: int,
    rows: int,
    k: int,
    column: int,
    last_column: int,
) -> int:
    """List the memory that is touched right after this piece's products. Returns the length."""
    filters = plan.filters
    if k + filters.chunk < filters.depth:
        return (
            0 if plan.are_packed else wish_for_piece(wishes, filters, w, k + filters.chunk, column)
        )
    width = min(plan.schedule.stripe, last_column - column)
    is_last_stripe = column + width == last_column
    count = 0
    if not (plan.are_packed or is_last_stripe):
        count = wish_for_piece(wishes, filters, w, 0, column + width)
    count = wish_for_tiles(wishes, count, plan.target, y + column, width, start, rows)
    if plan.finish.has_residual:
        count = wish_for_tiles(wishes, count, plan.target, residual + column, width, start, rows)
    if is_last_stripe:
        tiles = min(plan.schedule.block, plan.schedule.tiles - start - rows)
        channels = plan.source.channels
        count = wish_for_tiles(wishes, count, plan.source, x, channels, start + rows, tiles)
    return count


@inline
def _multiply(
    plan: Forward,
    scratch: Pointer,
    piece: Pointer,
    rows: int,
    k: int,
    width: int,
    wishes: Words,
    count: int,
) -> None:
    """For each position, add the product of its gathered matrix, from column k on, with a stripe.

    `piece` is that of the stripe's first panel.
    """
    filters = plan.filters
    at = plan.scratch
    depth = min(filters.chunk, filters.depth - k)
    share = count // (plan.positions * ceil_div(width, filters.panel))
    to_next_panel = piece_at(filters, 0, filters.panel)
    for position in range(plan.positions):
        c = scratch + (at.products + position * at.target_step)
        row = scratch + position * at.source_step
        a = row + (k // 2 if filters.as_integers else k)
        scales = row + ceil_div(filters.depth, 2 * LANES) * LANES
        b = piece + matrix_at(position, plan.source.side) * filters.matrix_step
        next_matrix = b + filters.matrix_step
        for j in range(0, width, filters.panel):
            following = b + to_next_panel if j + filters.panel < width else next_matrix
            product(
                c + j,
                plan.schedule.stripe,
                a,
                at.row_step,
                1,
                b,
                filters.panel,
                rows,
                depth,
                min(filters.panel, width - j),
                k,
                filters.as_integers,
                scales,
                following,
                wishes,
                share,
            )
            b = following
            wishes += share


def convolve(
    layer: ConvLayer,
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
    rows = layer.in_long_rows(keeps_images=bias_step > 0)
    source, target = rows.tilings(method, written="y")
    if not layer.is_packed:
        w = w.reshape(_as_factor(layer))
    y = _run(rows, method, source, target, finish, x, w, bias, residual)
    return y.reshape(layer.y)


def pack(layer: ConvLayer, w: jax.Array) -> jax.Array:
    """w as `convolve` takes it for a layer that `is_packed`."""
    return packed(filters_of(layer), in_whole_vectors(w.reshape(_as_factor(layer))))


def filters_of(layer: ConvLayer) -> Filters:
    """How `pack` lays the filters out."""
    *taps_and_depth, columns = _as_factor(layer)
    return _filters(layer, layer.method(), (*taps_and_depth, padded(columns)), are_packed=True)


def _as_factor(layer: ConvLayer) -> tuple[int, ...]:
    """The shape of w as (*taps, depth, columns). To the direct method, a window is one row."""
    return layer.w if layer.method() else (1, math.prod(layer.w[:3]), layer.w[3])


def data_gradient(
    layer: ConvLayer, dy: jax.Array, w: jax.Array, addend: jax.Array | None = None
) -> jax.Array:
    """The gradient of x, plus any addend."""
    if layer.stride == (1, 1):  # then it is a convolution by the flipped and transposed filters
        pad = tuple((k - 1) * d - p for k, d, p in zip(layer.w, layer.dilation, layer.pad))
        w = transposed(w, flip=True)
        return convolve(
            layer._replace(x=layer.y, w=w.shape, y=layer.x, pad=pad), dy, w, None, addend
        )
    method = layer.method()
    target, source = layer.tilings(method, written="x")
    dx = _run(layer, method, source, target, Finish(), dy, transposed(w), None, None)
    return dx if addend is None else dx + addend


def _run(
    layer: ConvLayer,
    method: Method | None,
    source: Tiling,
    target: Tiling,
    finish: Finish,
    x: jax.Array,
    w: jax.Array,
    *addends: jax.Array | None,
) -> jax.Array:
    """w is (*taps, depth, columns)."""
    batch = layer.x[0]
    tiles = batch * source.down.tiles * source.across.tiles
    if layer.is_packed:
        are_packed = True
        filters = filters_of(layer)
    else:
        w = in_whole_vectors(w)
        are_large = math.prod(w.shape[-2:]) > _SMALL_FILTERS and not layer.mixed
        are_packed = tiles > (_FEW_TILES if are_large else _FEW_TILES * 3 // 4)
        filters = _filters(layer, method, w.shape, are_packed)
        w = packed(filters, w) if are_packed else w
    positions = filters.taps if method is None else source.side**2
    words = ceil_div(filters.depth, 2 * LANES) * LANES + LANES  # the integers, and their scale
    step = row_step(words if filters.as_integers else filters.depth)
    floats_per_tile = source.side**2 * step + positions * filters.panel
    schedule = _schedule(target, filters, tiles, floats_per_tile if are_packed else 0)

    rows = schedule.block + SHORTEST
    source_step = rows * step + LINE
    target_step = rows * schedule.stripe + LINE
    products = source.side**2 * source_step
    piece = products + positions * target_step
    wishes = piece + (0 if are_packed else filters.matrices * filters.matrix_step)
    spare = wishes + padded(
        wish_scratch(source, source.channels, schedule.block)
        + 2 * wish_scratch(target, schedule.stripe, schedule.block)
        + 2 * filters.taps * filters.chunk * ceil_div(filters.panel, LINE)
    )
    source_step *= source.side > 1
    scratch = Scratch(step, source_step, products, target_step, piece, wishes, spare)
    plan = Forward(
        source,
        target,
        filters,
        are_packed,
        positions,
        not target.covers(),
        target.is_pixelwise(),
        finish,
        schedule,
        scratch,
    )
    parts = ceil_div(filters.columns, schedule.panels_per_task * filters.panel)
    return convolve_tiles(
        plan,
        [x, w, *addends],
        [(batch, target.down.length, target.across.length, target.channels)],
        tasks=ceil_div(tiles, schedule.tiles_per_task) * parts,
        cycles=layer.cycles(method),
        scratch=spare
        + max(tile_scratch(source, source.channels), tile_scratch(target, schedule.stripe)),
    )[0]


def _filters(
    layer: ConvLayer, method: Method | None, w: tuple[int, ...], are_packed: bool
) -> Filters:
    *taps, depth, columns = w
    as_integers = are_packed and layer.takes_integers(depth)
    # A chunk of one matrix fits the L1 cache. Of all 36, it must fit the L2 unless they are packed.
    most = 256 if as_integers else DEEPEST if are_packed or method is None else 32
    chunk = even_part(depth, most, 2)
    panel = panel_width(columns)
    return Filters(
        taps=math.prod(taps),
        size=layer.w[0],
        depth=depth,
        columns=columns,
        transform=NO_TRANSFORM if method is None else method.g,
        matrices=math.prod(taps) if method is None else FILTER_SIDE**2,
        matrix_step=(chunk // 2 + 1 if as_integers else chunk) * panel + LINE,
        chunk=chunk,
        panel=panel,
        as_integers=as_integers,
    )


def _schedule(target: Tiling, filters: Filters, tiles: int, floats_per_tile: int) -> TaskSplit:
    """With no `floats_per_tile`, all the tiles are one block, and threads share the panels."""
    block = tiles
    tiles_per_task = tiles
    if floats_per_tile:
        # Filters that do not fit the cache pass through it for each block, so blocks stay large.
        are_large = filters.matrices * filters.depth * filters.columns > 0.6 * CACHE_FLOATS
        fitting = int(0.65 * CACHE_FLOATS) // floats_per_tile // 12 * 12
        block = min(max(fitting, 24 if are_large else 12), 96)
        tiles_per_task = even_part(tiles, block, 2, THREADS if tiles >= 24 * THREADS else 1)
    if floats_per_tile and (target.overlaps() or not target.covers()):
        # A task has whole images, so that no two threads add to one pixel.
        tiles_per_image = target.down.tiles * target.across.tiles
        tiles_per_task = tiles_per_image * max(block // tiles_per_image, 1)
    runs = ceil_div(tiles, tiles_per_task)
    panels_per_task = ceil_div(ceil_div(filters.columns, filters.panel), ceil_div(THREADS, runs))
    block = even_part(min(tiles_per_task, tiles), block, 2)
    panels = min(_PANELS_IN_A_STRIPE, panels_per_task) if floats_per_tile else 1
    return TaskSplit(tiles, tiles_per_task, panels_per_task, block, panels * filters.panel)
