"""Random augmentations. The axes before `base_axis` count samples, each with its own draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.layouts import image_shape, on_images
from nnabla_core.engine.xla.rules.shapes import inside_border
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, Ints, array_rule, rule
from nnabla_core.engine.xla.rules.warping import interpolated_at
from nnabla_core.engine.xla.value import Value


def _uniform(call: Call, shape: Shape, low: float = 0, high: float = 1) -> jax.Array:
    return low + (high - low) * jax.random.uniform(call.new_key(), shape)


def _offsets(call: Call, x: jax.Array, axis: int, base_axis: int, choices: int) -> jax.Array:
    """A whole number below `choices` for each sample, shaped to move `axis` of x."""
    samples = x.shape[: min(axis % x.ndim, len(x.shape[:base_axis]))]
    shape = samples + (1,) * (x.ndim - len(samples))
    return jax.random.randint(call.new_key(), shape, 0, choices)


def _places(count: int, axis: int) -> jax.Array:
    """0 to count - 1, along an axis that is counted from the end."""
    return jnp.arange(count).reshape(count, *(1,) * (-axis - 1))


@array_rule("RandomFlip")
def random_flip(call: Call, x: jax.Array, axes: Ints, base_axis: int) -> jax.Array:
    """Reverse each of these axes, or not."""
    for axis in sorted({axis % x.ndim for axis in axes}):
        flipped = _offsets(call, x, axis, base_axis, choices=2) == 1
        x = jnp.where(flipped, jnp.flip(x, axis), x)
    return x


@array_rule("RandomCrop")
def random_crop(call: Call, x: jax.Array, shape: Shape, base_axis: int) -> jax.Array:
    """Cut the last axes down to `shape`."""
    for axis, length in enumerate(shape, -len(shape)):
        if length < x.shape[axis]:
            starts = _offsets(call, x, axis, base_axis, choices=x.shape[axis] - length + 1)
            x = jnp.take_along_axis(x, starts + _places(length, axis), axis, mode="clip")
    return x


@array_rule("RandomShift")
def random_shift(
    call: Call, x: jax.Array, shifts: Ints, border_mode: str, constant_value: float, base_axis: int
) -> jax.Array:
    """Shift each of the last axes by up to so many places, in either direction."""
    for axis, reach in enumerate(shifts, -len(shifts)):
        if reach == 0:
            continue
        length = x.shape[axis]
        distances = _offsets(call, x, axis, base_axis, choices=2 * reach + 1) - reach
        sources = _places(length, axis) - distances
        x = jnp.take_along_axis(x, inside_border(sources, length, border_mode), axis, mode="clip")
        if border_mode == "constant":
            x = jnp.where((sources < 0) | (sources >= length), constant_value, x)
    return x


@rule("RandomErase")
def random_erase(
    call: Call,
    x: Value,
    prob: float,
    area_ratios: Sequence[float],
    aspect_ratios: Sequence[float],
    replacements: Sequence[float],
    n: int,
    share: bool,
    base_axis: int,
    channel_last: bool,
    ste_fine_grained: bool,
) -> Value:
    """Fill up to n rectangles of each image with noise (Zhong et al. 2020)."""

    def erase(images: jax.Array) -> jax.Array:
        batch, height, width, channels = images.shape
        shape = (n, batch, 1, 1, 1 if share else channels)
        area = _uniform(call, shape, *area_ratios) * height * width
        aspect = _uniform(call, shape, *aspect_ratios)
        rows = _random_span(call, jnp.sqrt(area * aspect), height, axis=-3)
        columns = _random_span(call, jnp.sqrt(area / aspect), width, axis=-2)
        erased = (rows & columns & (_uniform(call, shape) < prob)).any(0)
        noise = _uniform(call, images.shape, *replacements).astype(images.dtype)
        result = jnp.where(erased, noise, images)
        return result if ste_fine_grained else with_gradient_of(result, images)

    return on_images(erase, x, call.shape, space=2, channel_last=channel_last)


def _random_span(call: Call, size: jax.Array, length: int, axis: int) -> jax.Array:
    """A mask along an axis. It includes both ends, so it covers size + 1 places, as in nnabla."""
    size = jnp.minimum(size, length).astype(jnp.int32)
    start = jax.random.randint(call.new_key(), size.shape, 0, length - size + 1)
    places = _places(length, axis)
    return (places >= start) & (places <= start + size)


@rule("ImageAugmentation")
def image_augmentation(
    call: Call,
    x: Value,
    shape: Shape,
    brightness: float,
    brightness_each: bool,
    contrast: float,
    contrast_center: float,
    contrast_each: bool,
    noise: float,
    **geometry: Any,
) -> Value:
    """Scale, turn, distort, crop and flip each image, then change its colours. No gradient."""
    size = image_shape(call.shape, space=2, channel_last=False)[:2]

    def augment(images: jax.Array) -> jax.Array:
        batch, height, width, channels = images.shape
        positions = _source_positions(call, batch, (height, width), size, **geometry)
        result = interpolated_at(images, positions, zero_outside=False)
        each_image = (batch, 1, 1, 1)
        each_channel = (batch, 1, 1, channels)
        lift = _uniform(call, each_channel if brightness_each else each_image, -1, 1) * brightness
        gain = contrast ** _uniform(call, each_channel if contrast_each else each_image, -1, 1)
        result = (result + lift - contrast_center) * gain + contrast_center
        if noise > 0:
            deviation = _uniform(call, each_image, high=noise)
            result = result + deviation * jax.random.normal(call.new_key(), result.shape)
        return result

    return on_images(augment, x.stopped(), call.shape, space=2, channel_last=False)


def _source_positions(
    call: Call,
    batch: int,
    old_size: Shape,
    size: Shape,
    pad: Ints,
    min_scale: float,
    max_scale: float,
    angle: float,
    aspect_ratio: float,
    distortion: float,
    flip_lr: bool,
    flip_ud: bool,
) -> list[jax.Array]:
    """The row and the column, each (batch, *size), from which every new pixel is read."""

    def draw(low: float = 0, high: float = 1) -> jax.Array:
        return _uniform(call, (batch, 1, 1), low, high)

    height, width = size
    scale = min_scale * (max_scale / min_scale) ** draw()
    stretch = aspect_ratio ** draw(-0.5, 0.5)
    scale_x = scale * stretch
    scale_y = scale / stretch
    turn = draw(-angle, angle)
    # The centre of the crop, in the padded and scaled image.
    centre_x = draw() * ((old_size[1] + 2 * pad[1]) * scale_x - width) + (width - 1) / 2
    centre_y = draw() * ((old_size[0] + 2 * pad[0]) * scale_y - height) + (height - 1) / 2
    sign_x = jnp.where(draw() < 0.5, -1, 1) if flip_lr else 1
    sign_y = jnp.where(draw() < 0.5, -1, 1) if flip_ud else 1

    rows, columns = jnp.indices(size, jnp.float32, sparse=True)
    if distortion != 0:  # barrel or pincushion
        strength = jnp.expm1(draw(-distortion, distortion))
        squared_radius = (2 * rows / height - 1) ** 2 + (2 * columns / width - 1) ** 2
        factor = (1 + strength * squared_radius) / (1 + strength)
        rows = (rows - height / 2) * factor + height / 2
        columns = (columns - width / 2) * factor + width / 2

    across = (columns - (width - 1) / 2) / scale_x
    down = (rows - (height - 1) / 2) / scale_y
    turned_x = jnp.cos(turn) * across - jnp.sin(turn) * down
    turned_y = jnp.sin(turn) * across + jnp.cos(turn) * down
    source_x = centre_x / scale_x - pad[1] + sign_x * turned_x
    source_y = centre_y / scale_y - pad[0] + sign_y * turned_y
    return [source_y, source_x]
