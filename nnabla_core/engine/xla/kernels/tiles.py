"""Move tiles of channels-last images into the rows of matrices, and back.

A tile is a window on an image. Winograd's method transforms it, and each of its positions goes to a
matrix of its own. Without a transform, the whole window is one row.
"""

from __future__ import annotations

from typing import NamedTuple

from nnabla_core.engine.xla.kernels.cpu import LANES, LINE, ceil_div, padded
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.product import round_rows
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    Vector,
    Words,
    clear,
    copy,
    inline,
    load,
    load_first,
    splat,
    store_addresses,
    store_first,
    where_positive,
)
from nnabla_core.engine.xla.kernels.winograd import transform

NO_TRANSFORM = -1


class Axis(NamedTuple):
    """Tiles along one axis. Pixel i of tile t is at t * step + i * dilation - pad."""

    length: int
    tiles: int
    size: int
    step: int
    pad: int
    dilation: int


class Tiling(NamedTuple):
    """How images are cut into tiles. Tiles are numbered by image, row and column."""

    down: Axis
    across: Axis
    channels: int
    transform: int
    side: int
    """Positions along one side of a transformed tile."""

    @property
    def pixels(self) -> int:
        """In one tile."""
        return self.down.size * self.across.size

    def overlaps(self) -> bool:
        """Whether some pixel is in two tiles."""
        return any(axis.size > axis.step for axis in (self.down, self.across))

    def is_pixelwise(self) -> bool:
        """Whether tile i is pixel i, and nothing else."""
        return all(
            (axis.size, axis.step, axis.pad, axis.tiles) == (1, 1, 0, axis.length)
            for axis in (self.down, self.across)
        )

    def covers(self) -> bool:
        """Whether every pixel is in a tile."""
        return all(
            axis.dilation == 1
            and axis.size >= axis.step
            and (axis.tiles - 1) * axis.step + axis.size - axis.pad >= axis.length
            for axis in (self.down, self.across)
        )


class Finish(NamedTuple):
    """What happens to a result as it is written: gain * leaky_relu(y + bias + residual, slope)."""

    has_bias: bool = False
    bias_step: int = 0
    """From one image's bias to the next's; 0 if they share one."""
    has_residual: bool = False
    slope: float = 1.0
    gain: float = 1.0


@inline
def leaky_relu(x: Vector, slope: float) -> Vector:
    """With slope 0 it is ReLU, also for infinities."""
    return where_positive(0 - x, x * slope if slope else splat(0), x)


@inline
def _place(tiling: Tiling, tile: int) -> tuple[int, int, int]:
    """A tile's image, row and column."""
    row, column = divmod(tile, tiling.across.tiles)
    image, row = divmod(row, tiling.down.tiles)
    return image, row, column


@inline
def _next_place(tiling: Tiling, image: int, row: int, column: int) -> tuple[int, int, int]:
    if column + 1 < tiling.across.tiles:
        return image, row, column + 1
    if row + 1 < tiling.down.tiles:
        return image, row + 1, 0
    return image + 1, 0, 0


@inline
def _inside(axis: Axis, start: int) -> tuple[int, int]:
    """The range of a tile's pixels that lie in the image, if its first is at `start`."""
    if axis.dilation == 1:
        return max(-start, 0), min(axis.length - start, axis.size)
    last = ceil_div(axis.length - start, axis.dilation)
    return max(ceil_div(-start, axis.dilation), 0), min(last, axis.size)


@inline
def _copy_window(
    target: Pointer, tiling: Tiling, image: Pointer, top: int, left: int, channels: int
) -> None:
    """(size, size, channels), with zeros beyond the image's edges."""
    down = tiling.down
    across = tiling.across
    first_i, last_i = _inside(down, top)
    first_j, last_j = _inside(across, left)
    line = across.size * channels
    apart = across.dilation * tiling.channels
    if last_i - first_i < down.size or last_j - first_j < across.size:
        clear(target, down.size * line)
    for i in range(first_i, last_i):
        source = image + ((top + i * down.dilation) * across.length + left) * tiling.channels
        row = target + i * line
        if apart == channels:
            copy(row + first_j * apart, source + first_j * apart, (last_j - first_j) * apart)
        else:
            for j in range(first_j, last_j):
                copy(row + j * channels, source + j * apart, channels)


@inline
def wish_for(wishes: Words, count: int, first: Pointer, floats: int) -> int:
    """Add the lines of these floats to a list for `product` to fetch. Returns its new length."""
    lines = ceil_div(max(floats, 0), LINE)
    line = 0
    while line < lines:
        store_addresses(wishes + (count + line), first + line * LINE)
        line += 8
    return count + lines


@Routine
def wish_for_tiles(
    wishes: Words,
    count: int,
    tiling: Tiling,
    images: Pointer,
    channels: int,
    first_tile: int,
    tiles: int,
) -> int:
    """Add the pixels that these tiles do not share with earlier ones. Returns the new length."""
    down = tiling.down
    across = tiling.across
    number, row, column = _place(tiling, first_tile)
    while tiles > 0:
        # Neighbours in a row are listed together, unless there are gaps between them.
        run = min(tiles, across.tiles - column) if across.step <= across.size else 1
        top = row * down.step - down.pad
        left = column * across.step - across.pad
        first_x = max(left + (max(across.size - across.step, 0) if column else 0), 0)
        last_x = min(left + (run - 1) * across.step + across.size, across.length)
        first_y = max(top + (max(down.size - down.step, 0) if row else 0), 0)
        for y in range(first_y, min(top + down.size, down.length)):
            line = images + (number * down.length + y) * across.length * tiling.channels
            if channels == tiling.channels:
                count = wish_for(
                    wishes, count, line + first_x * channels, (last_x - first_x) * channels
                )
            else:
                for x in range(first_x, last_x):
                    count = wish_for(wishes, count, line + x * tiling.channels, channels)
        number, row, column = _next_place(tiling, number, row, column + run - 1)
        tiles -= run
    return count


def wish_scratch(tiling: Tiling, channels: int, tiles: int) -> int:
    """The floats that the wishes for these tiles can take."""
    return padded(2 * tiles * tiling.pixels * ceil_div(channels, LINE) + 16)


def tile_scratch(tiling: Tiling, channels: int) -> int:
    """The floats that `gather` and `scatter` need for themselves."""
    return (tiling.pixels + max(tiling.pixels, tiling.side**2)) * padded(channels) + 2 * LANES


@Routine
def gather(
    matrices: Pointer,
    row_step: int,
    matrix_step: int,
    tiling: Tiling,
    images: Pointer,
    channels: int,
    first_tile: int,
    tiles: int,
    as_integers: int,
    scratch: Pointer,
) -> None:
    """Fill a row of the matrices for each tile, from its first `channels` channels."""
    down = tiling.down
    across = tiling.across
    pixels = down.size * across.size
    line = across.length * tiling.channels
    unrounded = scratch + (pixels * padded(channels) + LANES)
    number, row, column = _place(tiling, first_tile)
    for tile in range(tiles):
        image = images + number * down.length * line
        top = row * down.step - down.pad
        left = column * across.step - across.pad
        number, row, column = _next_place(tiling, number, row, column)
        rows = matrices + tile * row_step
        target = unrounded if as_integers else rows
        if tiling.transform == NO_TRANSFORM:
            _copy_window(target, tiling, image, top, left, channels)
            if as_integers:
                round_rows(rows, 0, unrounded, 0, 1, pixels * channels)
            continue

        step = padded(channels) if as_integers else matrix_step
        is_inside = 0 <= top <= down.length - down.size and 0 <= left <= across.length - across.size
        if is_inside and channels % LANES == 0:
            source = image + (top * line + left * tiling.channels)
            source_row = line
            source_column = tiling.channels
        else:
            _copy_window(scratch, tiling, image, top, left, channels)
            source = scratch
            source_row = across.size * channels
            source_column = channels
        side = tiling.side
        transform(
            tiling.transform, channels, target, side * step, step, source, source_row, source_column
        )
        if as_integers:
            round_rows(rows, matrix_step, unrounded, step, side * side, channels)


@Routine
def scatter(
    images: Pointer,
    tiling: Tiling,
    channels: int,
    first_tile: int,
    tiles: int,
    matrices: Pointer,
    row_step: int,
    matrix_step: int,
    always_add: int,
    finish: Finish,
    bias: Pointer,
    residual: Pointer,
    scratch: Pointer,
) -> None:
    """Write each tile's first `channels` channels, adding to what earlier tiles have written."""
    down = tiling.down
    across = tiling.across
    apart = across.dilation * tiling.channels
    adds = finish.has_bias or finish.has_residual or always_add
    only_stores = not adds and finish.slope == finish.gain == 1
    may_skip_scratch = only_stores and down.size == down.step and channels % LANES == 0
    number, row, column = _place(tiling, first_tile)
    for tile in range(tiles):
        top = row * down.step - down.pad
        left = column * across.step - across.pad
        first_i, last_i = _inside(down, top)
        first_j, last_j = _inside(across, left)
        window = matrices + tile * row_step
        step = matrix_step
        if tiling.transform != NO_TRANSFORM:
            step = padded(channels)
            target = scratch
            target_row = across.size * step
            is_whole = last_i - first_i == down.size and last_j - first_j == across.size
            if may_skip_scratch and is_whole:
                step = tiling.channels
                target_row = across.length * step
                target = images + ((number * down.length + top) * target_row + left * step)
                last_i = first_i  # so nothing is left to write
            line = tiling.side * matrix_step
            transform(
                tiling.transform, channels, target, target_row, step, window, line, matrix_step
            )
            window = scratch

        written_rows = down.size if always_add else down.size - down.step if row else 0
        written_columns = across.size - across.step if column else 0
        for i in range(first_i, last_i):
            start = (
                (number * down.length + top + i * down.dilation) * across.length + left
            ) * tiling.channels
            last_written = last_j if i < written_rows else written_columns
            _write_pixels(
                images + (start + first_j * apart),
                apart,
                window + (i * across.size + first_j) * step,
                step,
                last_j - first_j,
                last_written - first_j,
                channels,
                finish,
                bias + number * finish.bias_step,
                residual + (start + first_j * apart),
            )
        number, row, column = _next_place(tiling, number, row, column)


@Routine
def scatter_pixels(
    images: Pointer,
    tiling: Tiling,
    channels: int,
    first_tile: int,
    tiles: int,
    matrix: Pointer,
    row_step: int,
    finish: Finish,
    bias: Pointer,
    residual: Pointer,
) -> None:
    """`scatter` for a tiling that `is_pixelwise`. All the tiles of an image are then one run."""
    pixels = tiling.down.length * tiling.across.length
    tile = first_tile
    while tile < first_tile + tiles:
        number = tile // pixels
        count = min((number + 1) * pixels, first_tile + tiles) - tile
        _write_pixels(
            images + tile * tiling.channels,
            tiling.channels,
            matrix + (tile - first_tile) * row_step,
            row_step,
            count,
            0,
            channels,
            finish,
            bias + number * finish.bias_step,
            residual + tile * tiling.channels,
        )
        tile += count


@inline
def _write_pixels(
    target: Pointer,
    target_step: int,
    source: Pointer,
    source_step: int,
    count: int,
    written: int,
    channels: int,
    finish: Finish,
    bias: Pointer,
    residual: Pointer,
) -> None:
    """Finish a run of pixels. The first `written` of them are added to what is there."""
    # As locals, which the compiler need not read again after each store.
    slope = finish.slope
    gain = splat(finish.gain)
    has_bias = finish.has_bias
    has_residual = finish.has_residual
    for k in range(0, channels, LANES):
        lanes = channels - k
        offset = load_first(bias + k, lanes) if has_bias else splat(0)
        for j in range(count):
            at = j * target_step + k
            value = load(source + (j * source_step + k)) + offset
            if j < written:
                value += load_first(target + at, lanes)
            elif has_residual:
                value += load_first(residual + at, lanes)
            store_first(target + at, leaky_relu(value, slope) * gain, lanes)
