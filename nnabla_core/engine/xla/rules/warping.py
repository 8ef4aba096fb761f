"""Functions that read images at positions that are themselves data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.layouts import on_images
from nnabla_core.engine.xla.rules.table import Call, Ints, array_rule, rule
from nnabla_core.engine.xla.value import Value


def _pixels_at(images: jax.Array, places: Sequence[jax.Array], zero_outside: bool) -> jax.Array:
    """`images` is (batch, *space, channels), and `places` has a (batch, ...) for each axis."""
    index = jnp.arange(len(images)).reshape(-1, *(1,) * (places[0].ndim - 1))
    inside = jnp.array(True)
    for place, length in zip(places, images.shape[1:]):
        inside = inside & (place >= 0) & (place < length)
        index = index * length + jnp.clip(place, 0, length - 1).astype(jnp.int32)
    pixels = jnp.take(images.reshape(-1, images.shape[-1]), index, axis=0, mode="clip")
    return jnp.where(inside[..., None], pixels, 0) if zero_outside else pixels


def interpolated_at(
    images: jax.Array, positions: Sequence[jax.Array], zero_outside: bool
) -> jax.Array:
    """Read (batch, *space, channels) between its pixels, linearly, as (batch, ..., channels).

    `positions` has a (batch, ...) for each axis. Beyond the edge lie zeros, or the edge's pixels.
    """
    corners = np.array(list(itertools.product((0, 1), repeat=len(positions))))
    places = []
    weights = jnp.ones(())
    for position, sides in zip(positions, corners.T):  # a new last axis counts the corners
        floor = jnp.floor(position)[..., None]
        fraction = position[..., None] - floor
        places.append(floor + sides)
        weights = weights * jnp.where(sides == 1, fraction, 1 - fraction)
    return (weights[..., None] * _pixels_at(images, places, zero_outside)).sum(-2)


@array_rule("AffineGrid")
def affine_grid(call: Call, theta: jax.Array, size: Shape, align_corners: bool) -> jax.Array:
    """The pixels' positions in [-1, 1], x first, mapped by theta, which is (batch, d, d + 1)."""
    reaches = [1 if align_corners else (length - 1) / length for length in size]
    lines = [jnp.linspace(-reach, reach, length) for reach, length in zip(reaches, size)]
    coordinates = jnp.meshgrid(*lines, indexing="ij")
    points = jnp.stack([*reversed(coordinates), jnp.ones(size)], -1)
    return jnp.einsum("...j,bij->b...i", points, theta, precision="highest")


def _clamped(position: jax.Array, length: int) -> jax.Array:
    """Unlike jnp.clip, this passes the whole gradient at either end."""
    return jnp.where(position < 0, 0, jnp.where(position > length - 1, length - 1, position))


def _reflected(position: jax.Array, low: float, high: float) -> jax.Array:
    span = high - low
    if span == 0:
        return position
    phase = (position - low) % (2 * span)
    folded = low + jnp.where(phase <= span, phase, 2 * span - phase)
    return jnp.where((position < low) | (position > high), folded, position)


def _in_pixels(unit: jax.Array, length: int, padding_mode: str, align_corners: bool) -> jax.Array:
    """A coordinate in [-1, 1] as a position on an axis of this length."""
    position = (unit + 1) * (length - 1) / 2 if align_corners else ((unit + 1) * length - 1) / 2
    if padding_mode == "zero":
        return position
    if padding_mode == "reflect":
        margin = 0 if align_corners else 0.5
        position = _reflected(position, -margin, length - 1 + margin)
    return _clamped(position, length)


@rule("WarpByGrid")
def warp_by_grid(
    call: Call, x: Value, grid: Value, mode: str, channel_last: bool, **args: Any
) -> Value:
    """Read x at the grid's points. The grid is (batch, *space, d), with x first."""
    space = grid.shape[-1]
    coordinates = jnp.moveaxis(grid.array.astype(jnp.float32), -1, 0)[::-1]

    def warp(images: jax.Array) -> jax.Array:
        lengths = images.shape[1:-1]
        positions = [_in_pixels(unit, length, **args) for unit, length in zip(coordinates, lengths)]
        if mode == "nearest":
            return _pixels_at(images, [jax.lax.round(p) for p in positions], zero_outside=True)
        return interpolated_at(images, positions, zero_outside=True)

    return on_images(warp, x, call.shape, space, channel_last)


@rule("WarpByFlow")
def warp_by_flow(call: Call, x: Value, flow: Value) -> Value:
    """Read each pixel from as far away as the flow says. The flow is (batch, 2, h, w), x first."""
    rows, columns = jnp.indices(x.shape[2:], sparse=True)
    offsets = flow.array.astype(jnp.float32)
    positions = [rows + offsets[:, 1], columns + offsets[:, 0]]

    def warp(images: jax.Array) -> jax.Array:
        return interpolated_at(images, positions, zero_outside=False)

    return on_images(warp, x, call.shape, space=2, channel_last=False)


@array_rule("DeformableConvolution")
def deformable_convolution(
    call: Call, *inputs: jax.Array, channel_last: bool, base_axis: int, **args: Any
) -> jax.Array:
    """A convolution whose taps move by learned offsets (Dai et al. 2017, Zhu et al. 2019)."""
    if not channel_last:
        return _deformable(call.shape[2:], *inputs, **args)
    moved = [jnp.moveaxis(array, -1, 1) if array.ndim == 4 else array for array in inputs]
    return jnp.moveaxis(_deformable(call.shape[1:3], *moved, **args), 1, -1)


def _deformable(
    size: Shape,
    x: jax.Array,
    w: jax.Array,
    offsets: jax.Array,
    *optional: jax.Array,
    pad: Ints,
    stride: Ints,
    dilation: Ints,
    group: int,
    deformable_group: int,
) -> jax.Array:
    """The offsets, and the mask if `optional` has one, are as large as x, not as the result."""
    batch, channels, *lengths = x.shape
    kernel = w.shape[2:]
    samples = batch * deformable_group
    starts = np.indices(size) * np.reshape(stride, (2, 1, 1))

    def at_starts(maps: jax.Array) -> jax.Array:
        """(samples, *kernel, values for each tap, *size)."""
        return maps.reshape(samples, *kernel, -1, *lengths)[..., starts[0], starts[1]]

    moves = at_starts(offsets)
    taps = np.indices(kernel)[..., None, None]
    positions = []
    inside = jnp.array(True)
    for i in range(2):
        position = starts[i] + taps[i] * dilation[i] - pad[i] + moves[:, :, :, i]
        inside = inside & (position > -1) & (position < lengths[i])
        positions.append(position)
    images = jnp.moveaxis(x.reshape(samples, -1, *lengths), 1, -1)
    values = jnp.where(inside[..., None], interpolated_at(images, positions, zero_outside=True), 0)
    if optional and optional[0].ndim == 4:
        values = values * at_starts(optional[0])[:, :, :, 0, ..., None]

    columns = jnp.moveaxis(values, -1, 1).reshape(batch, group, channels // group, *kernel, *size)
    filters = w.reshape(group, -1, *w.shape[1:])
    y = jnp.einsum("bgiklhw,goikl->bgohw", columns, filters).reshape(batch, -1, *size)
    if optional and optional[-1].ndim == 1:
        return y + optional[-1][:, None, None]
    return y
