"""All that a network does to its feature maps between two convolutions, in one pass over them:

    y = gain * activation(normalised(x) * scale + shift + noise + residual)

x is (sets, pixels, channels). A set is an example, or the whole batch if its examples share
everything. A large set is cut into chunks, and then its statistics take a pass of their own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax

from nnabla_core.engine.xla.kernels.calls import Kernel
from nnabla_core.engine.xla.kernels.cpu import AHEAD, CACHE_FLOATS, LANES, ceil_div, padded
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.tiles import leaky_relu
from nnabla_core.engine.xla.kernels.vectors import (
    Pointer,
    Vector,
    clear,
    copy,
    inline,
    load,
    load_first,
    prefetch,
    sigmoid,
    splat,
    sqrt,
    store,
    store_first,
    total,
    where_positive,
)

_BLOCK = 8  # pixels whose sum stays in a register
_TASKS = 16  # a fixed number, so that the order of the sums does not follow the number of cores
_SHARED = 0
_ABSENT = -1


class Formula(NamedTuple):
    """The constants of the formula."""

    groups: int = 0
    """Each of this many groups of a set's channels is normalised; with 0, none."""
    eps: float = 0.0
    swish: bool = False
    slope: float = 1.0
    """Of the leaky ReLU, which is the activation unless `swish` is."""
    gain: float = 1.0


class Operands(NamedTuple):
    """The arrays of the formula. Those but x may be None, and have one set for all."""

    x: jax.Array
    scale: jax.Array | None
    """(sets, channels)"""
    shift: jax.Array | None
    noise: jax.Array | None
    """(sets, pixels)"""
    residual: jax.Array | None


class Chunks(NamedTuple):
    """The plan of these kernels. A task is one chunk of one set."""

    formula: Formula
    pixels: int
    channels: int
    chunks: int
    chunk: int
    """Pixels in one."""
    # From one set's operand to the next's, or _SHARED, or _ABSENT.
    scale_step: int
    shift_step: int
    noise_step: int
    residual_step: int
    has_addend: bool = False


@inline
def _bounds(plan: Chunks, task: int) -> tuple[int, int, int]:
    """A task's set, and its first and last pixel."""
    number, chunk = divmod(task, plan.chunks)
    return number, chunk * plan.chunk, min((chunk + 1) * plan.chunk, plan.pixels)


@inline
def _add_to(sums: Pointer, value: Vector, count: int) -> None:
    store_first(sums, load_first(sums, count) + value, count)


@Routine
def sum_deviations(plan: Chunks, task: int, x: Pointer, sums: Pointer) -> None:
    """Each channel's sums of d and d², where d is measured from the set's first pixel.

    From zero, the variance E[x²] - E[x]² would lose its digits when the mean is large.
    """
    number, first, last = _bounds(plan, task)
    channels = plan.channels
    x += number * plan.pixels * channels
    clear(sums, 2 * channels)
    for start in range(first, last, 2 * _BLOCK):
        for k in range(0, channels, LANES):
            origin = load_first(x + k, channels - k)
            plain = splat(0)
            squares = splat(0)
            for pixel in range(start, min(start + 2 * _BLOCK, last)):
                prefetch(x + ((pixel + 2 * _BLOCK) * channels + k))
                d = load_first(x + (pixel * channels + k), channels - k) - origin
                plain += d
                squares += d * d
            _add_to(sums + k, plain, channels - k)
            _add_to(sums + (channels + k), squares, channels - k)


@Routine
def add_chunks(totals: Pointer, shares: Pointer, number: int, chunks: int, count: int) -> None:
    """The sum over one set's chunks. The shares are (sets, chunks, count)."""
    clear(totals, count)
    for chunk in range(number * chunks, (number + 1) * chunks):
        for k in range(0, count, LANES):
            _add_to(totals + k, load_first(shares + (chunk * count + k), count - k), count - k)


@Routine
def find_moments(plan: Chunks, origin: Pointer, sums: Pointer, moments: Pointer) -> None:
    """(2, channels): the mean and the variance of each channel's group."""
    channels = plan.channels
    size = channels // plan.formula.groups
    share = 1 / plan.pixels
    for first in range(0, channels, size):
        mean = 0.0
        for c in range(first, first + size):
            mean += origin[c] + sums[c] * share
        mean /= size
        variance = 0.0
        for c in range(first, first + size):
            offset = sums[c] * share
            variance += sums[channels + c] * share - offset**2 + (origin[c] + offset - mean) ** 2
        for c in range(first, first + size):
            moments[c] = mean
            moments[channels + c] = 0.0 if variance < 0 else variance / size


@Routine
def find_terms(
    plan: Chunks, number: int, moments: Pointer, scale: Pointer, shift: Pointer, terms: Pointer
) -> None:
    """Four rows of whole vectors: the mean, 1 / the deviation, that times the scale, the shift."""
    channels = plan.channels
    row = padded(channels)
    for k in range(0, channels, LANES):
        left = channels - k
        mean = splat(0)
        inverse = splat(1)
        if plan.formula.groups:
            mean = load_first(moments + k, left)
            inverse = 1 / sqrt(load_first(moments + (channels + k), left) + plan.formula.eps)
        factor = inverse
        if plan.scale_step != _ABSENT:
            factor *= load_first(scale + (number * plan.scale_step + k), left)
        offset = splat(0)
        if plan.shift_step != _ABSENT:
            offset = load_first(shift + (number * plan.shift_step + k), left)
        store(terms + k, mean)
        store(terms + (row + k), inverse)
        store(terms + (2 * row + k), factor)
        store(terms + (3 * row + k), offset)


@Kernel
def sum_chunk(plan: Chunks, task: int, scratch: Pointer, x: Pointer, sums: Pointer) -> None:
    """The first pass over a set of several chunks."""
    sum_deviations(plan, task, x, sums + task * 2 * plan.channels)


@Kernel
def activate_chunk(
    plan: Chunks,
    task: int,
    scratch: Pointer,
    x: Pointer,
    scale: Pointer,
    shift: Pointer,
    noise: Pointer,
    residual: Pointer,
    sums: Pointer,
    y: Pointer,
    moments: Pointer,
) -> None:
    """The formula."""
    number, first, last = _bounds(plan, task)
    channels = plan.channels
    row = padded(channels)
    start = number * plan.pixels * channels
    totals = scratch + 4 * row
    own_moments = scratch + 6 * row
    if plan.formula.groups:
        if plan.chunks == 1:
            sum_deviations(plan, task, x, totals)
        else:
            add_chunks(totals, sums, number, plan.chunks, 2 * channels)
        find_moments(plan, x + start, totals, own_moments)
        if first == 0:
            copy(moments + number * 2 * channels, own_moments, 2 * channels)
    find_terms(plan, number, own_moments, scale, shift, scratch)

    swish = plan.formula.swish
    slope = plan.formula.slope
    gain = splat(plan.formula.gain)
    has_residual = plan.residual_step != _ABSENT
    for pixel in range(first, last):
        jitter = splat(0 if plan.noise_step == _ABSENT else noise[number * plan.noise_step + pixel])
        for k in range(0, channels, LANES):
            at = start + pixel * channels + k
            prefetch(x + (at + AHEAD))
            prefetch(y + (at + AHEAD))
            centred = load_first(x + at, channels - k) - load(scratch + k)
            u = centred * load(scratch + (2 * row + k)) + load(scratch + (3 * row + k)) + jitter
            if has_residual:
                u += load_first(residual + at, channels - k)
            u = u * sigmoid(u) if swish else leaky_relu(u, slope)
            store_first(y + at, u * gain, channels - k)


@Routine
def add_moments_gradient(
    plan: Chunks, task: int, terms: Pointer, totals: Pointer, x: Pointer, dx: Pointer
) -> None:
    """Add to dx what flows through the mean and the variance: offset + slope * (x - mean)."""
    number, first, last = _bounds(plan, task)
    channels = plan.channels
    row = padded(channels)
    size = channels // plan.formula.groups
    share = 1 / (size * plan.pixels)
    offsets = terms + 6 * row
    slopes = terms + 7 * row
    for group in range(0, channels, size):
        offset = 0.0
        slope = 0.0
        for c in range(group, group + size):
            offset -= terms[2 * row + c] * totals[c]
            slope -= terms[2 * row + c] * totals[channels + c]
        for c in range(group, group + size):
            offsets[c] = offset * share
            slopes[c] = slope * share * terms[row + c]
    for pixel in range(number * plan.pixels + first, number * plan.pixels + last):
        for k in range(0, channels, LANES):
            at = pixel * channels + k
            centred = load_first(x + at, channels - k) - load(terms + k)
            _add_to(dx + at, load(offsets + k) + load(slopes + k) * centred, channels - k)


@Kernel
def differentiate_chunk(
    plan: Chunks,
    task: int,
    scratch: Pointer,
    x: Pointer,
    scale: Pointer,
    shift: Pointer,
    noise: Pointer,
    residual: Pointer,
    moments: Pointer,
    dy: Pointer,
    addend: Pointer,
    dx: Pointer,
    d_scale: Pointer,
    d_shift: Pointer,
    d_noise: Pointer,
    d_residual: Pointer,
) -> None:
    """The gradients. Those of the scale and the shift are this chunk's shares."""
    number, first, last = _bounds(plan, task)
    channels = plan.channels
    row = padded(channels)
    start = number * plan.pixels * channels
    find_terms(plan, number, moments + number * 2 * channels, scale, shift, scratch)
    sums = scratch + 4 * row
    clear(sums, 2 * channels)
    by_pixel = scratch + 8 * row

    swish = plan.formula.swish
    gain = splat(plan.formula.gain)
    slope = splat(plan.formula.slope)
    has_noise = plan.noise_step != _ABSENT
    has_residual = plan.residual_step != _ABSENT
    has_addend = plan.has_addend
    ahead = max(_BLOCK * channels, AHEAD)
    noise += number * plan.noise_step
    for block in range(first, last, _BLOCK):
        end = min(block + _BLOCK, last)
        clear(by_pixel, _BLOCK * LANES * has_noise)
        for k in range(0, channels, LANES):
            left = channels - k
            mean = load(scratch + k)
            factor = load(scratch + (2 * row + k))
            offset = load(scratch + (3 * row + k))
            plain = splat(0)
            weighted = splat(0)
            for pixel in range(block, end):
                at = start + pixel * channels + k
                prefetch(x + (at + ahead))
                prefetch(dy + (at + ahead))
                prefetch(dx + (at + ahead))
                centred = load_first(x + at, left) - mean
                u = centred * factor + offset
                if has_noise:
                    u += noise[pixel]
                if has_residual:
                    u += load_first(residual + at, left)
                g = load_first(dy + at, left) * gain
                if swish:
                    s = sigmoid(u)
                    g *= s * (1 + u * (1 - s))
                else:
                    g = where_positive(u, g, g * slope if plan.formula.slope else slope)
                plain += g
                weighted += g * centred
                if has_addend:
                    prefetch(addend + (at + ahead))
                    store_first(dx + at, g * factor + load_first(addend + at, left), left)
                else:
                    store_first(dx + at, g * factor, left)
                if has_noise:
                    _add_to(by_pixel + (pixel - block) * LANES, g, left)
                if has_residual:
                    store_first(d_residual + at, g, left)
            _add_to(sums + k, plain, left)
            _add_to(sums + (channels + k), weighted * load(scratch + (row + k)), left)
        for pixel in range(block, end if has_noise else block):
            d_noise[number * plan.pixels + pixel] = total(load(by_pixel + (pixel - block) * LANES))
    copy(d_shift + task * channels, sums, channels)
    copy(d_scale + task * channels, sums + channels, channels)
    if plan.formula.groups and plan.chunks == 1:
        add_moments_gradient(plan, task, scratch, sums, x, dx)


@Kernel
def complete_chunk(
    plan: Chunks,
    task: int,
    scratch: Pointer,
    x: Pointer,
    scale: Pointer,
    shift: Pointer,
    moments: Pointer,
    d_scale: Pointer,
    d_shift: Pointer,
    _: Pointer,
    dx: Pointer,
) -> None:
    """The second pass of the gradient over a set of several chunks."""
    number = task // plan.chunks
    totals = scratch + 4 * padded(plan.channels)
    find_terms(plan, number, moments + number * 2 * plan.channels, scale, shift, scratch)
    add_chunks(totals, d_shift, number, plan.chunks, plan.channels)
    add_chunks(totals + plan.channels, d_scale, number, plan.chunks, plan.channels)
    add_moments_gradient(plan, task, scratch, totals, x, dx)


@Kernel
def sum_pixels(plan: Chunks, task: int, scratch: Pointer, x: Pointer, sums: Pointer) -> None:
    """Each channel's sum over one chunk."""
    number, first, last = _bounds(plan, task)
    channels = plan.channels
    x += number * plan.pixels * channels
    sums += task * channels
    clear(sums, channels)
    for start in range(first, last, _BLOCK):
        for k in range(0, channels, LANES):
            plain = splat(0)
            for pixel in range(start, min(start + _BLOCK, last)):
                prefetch(x + (pixel * channels + k + max(_BLOCK * channels, AHEAD)))
                plain += load_first(x + (pixel * channels + k), channels - k)
            _add_to(sums + k, plain, channels - k)


def _plan(formula: Formula, operands: Operands) -> tuple[Chunks, dict[str, Any]]:
    """The plan, and the sizes of a call."""
    sets, pixels, channels = operands.x.shape
    size = pixels * channels
    chunks = min(ceil_div(_TASKS, sets), ceil_div(size, CACHE_FLOATS // 8))
    if formula.groups and sets >= 4:  # the second pass then finds the set in the cache
        chunks = 1
    chunk = ceil_div(pixels, chunks)
    steps: list[Any] = [
        _ABSENT if a is None else _SHARED if len(a) == 1 else a.size // sets for a in operands[1:]
    ]
    plan = Chunks(formula, pixels, channels, ceil_div(pixels, chunk), chunk, *steps)
    scratch = 8 * padded(channels) + _BLOCK * LANES
    return plan, {"tasks": sets * plan.chunks, "cycles": 3 * sets * size // 2, "scratch": scratch}


def activate(formula: Formula, operands: Operands) -> list[jax.Array]:
    """y, and (sets, 2, channels) with the mean and the variance by which x was normalised."""
    plan, sizes = _plan(formula, operands)
    x = operands.x
    sums = None
    if formula.groups and plan.chunks > 1:
        (sums,) = sum_chunk(plan, [x], [(len(x), plan.chunks, 2, plan.channels)], **sizes)
    return activate_chunk(plan, [*operands, sums], [x.shape, (len(x), 2, plan.channels)], **sizes)


def differentiate(
    formula: Formula,
    operands: Operands,
    moments: jax.Array | None,
    dy: jax.Array,
    addend: jax.Array | None,
) -> list[jax.Array]:
    """The operands' gradients, with any addend added to that of x.

    The scale's and the shift's are shares: (sets, chunks, channels).
    """
    plan, sizes = _plan(formula, operands)
    plan = plan._replace(has_addend=addend is not None)
    x = operands.x
    shapes = [
        x.shape,
        (len(x), plan.chunks, plan.channels),
        (len(x), plan.chunks, plan.channels),
        (1,) if operands.noise is None else x.shape[:2],
        (1,) if operands.residual is None else x.shape,
    ]
    dx, *others = differentiate_chunk(plan, [*operands, moments, dy, addend], shapes, **sizes)
    if formula.groups and plan.chunks > 1:
        inputs = [*operands[:3], moments, *others[:2], dx]
        (dx,) = complete_chunk(plan, inputs, [x.shape], **sizes, in_place={6: 0})
    return [dx, *others]


def sums(x: jax.Array) -> jax.Array:
    """(sets, pixels, channels) -> (sets, chunks, channels)."""
    plan, sizes = _plan(Formula(), Operands(x, None, None, None, None))
    return sum_pixels(plan, [x], [(len(x), plan.chunks, plan.channels)], **sizes)[0]
