"""Pooling over windows, one axis at a time."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.convolution import Geometry, convolve, data_gradient
from nnabla_core.engine.xla.maxima import by_kernel, maximum
from nnabla_core.engine.xla.rules.layouts import image_shape, on_images
from nnabla_core.engine.xla.rules.table import Call, Ints, rule
from nnabla_core.engine.xla.target import cpu_kernels, on_cpu
from nnabla_core.engine.xla.value import Value
from nnabla_core.engine.xla.windows import Window

_MOST_VIEWS = 8  # each is compiled by itself


@rule("MaxPooling", "SumPooling", "AveragePooling")
def pooling(
    call: Call,
    x: Value,
    kernel: Ints,
    stride: Ints,
    ignore_border: bool,
    pad: Ints,
    channel_last: bool,
    including_pad: bool = True,
) -> Value:
    """The maximum, sum or mean of each window. `ignore_border` shows in the output's shape."""
    space = len(kernel)
    lengths = image_shape(x.shape, space, channel_last)
    counts = image_shape(call.shape, space, channel_last)
    windows = []
    for i in range(space):
        span = (counts[i] - 1) * stride[i] + kernel[i]
        after = span - lengths[i] - pad[i]
        windows.append(Window(kernel[i], i + 1, lengths[i], pad[i], after, 1, stride[i]))

    def pool(images: jax.Array) -> jax.Array:
        is_maximum = call.function == "MaxPooling"
        ones, geometry = _box(lengths, kernel, counts, pad, stride, images.dtype)
        meet_the_image = all(max(each.before, each.after) < each.size for each in windows)
        if not is_maximum and cpu_kernels() and space <= 2:
            images = convolve(images, ones, geometry)
        elif cpu_kernels() and space == 2 and meet_the_image and images.dtype == jnp.float32:
            images = by_kernel(images, geometry)
        else:
            for window in reversed(windows):  # the last axis first, so that ties go as in nnabla
                by_views = is_maximum and on_cpu() and window.size <= _MOST_VIEWS
                images = (
                    maximum(images, window) if by_views else _by_xla(images, window, is_maximum)
                )
        if call.function != "AveragePooling":
            return images
        sizes = [_sizes(window, count, including_pad) for window, count in zip(windows, counts)]
        return images / functools.reduce(np.multiply.outer, sizes)[..., None].astype(images.dtype)

    return on_images(pool, x, call.shape, space, channel_last)


def _box(
    x: Shape, kernel: Ints, y: Shape, pad: Ints, stride: Ints, dtype: Any
) -> tuple[jax.Array, Geometry]:
    """The depthwise convolution by ones, from images of shape x, (*space, channels), to y."""
    ones = (1,) * len(kernel)
    geometry = Geometry(x[:-1], tuple(kernel), y[:-1], tuple(pad), tuple(stride), ones, x[-1])
    return jnp.ones((*kernel, 1, x[-1]), dtype), geometry


def _by_xla(x: jax.Array, window: Window, is_maximum: bool) -> jax.Array:
    """XLA's own windowed reduction."""
    x = jax.lax.slice_in_dim(x, 0, window.length + min(window.after, 0), axis=window.axis)
    sizes = [1] * x.ndim
    strides = [1] * x.ndim
    padding = [(0, 0)] * x.ndim
    sizes[window.axis] = window.size
    strides[window.axis] = window.down
    padding[window.axis] = (window.before, max(window.after, 0))
    if is_maximum:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, sizes, strides, padding)
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, sizes, strides, padding)


def _sizes(window: Window, count: int, including_pad: bool) -> np.ndarray:
    """How many elements each of the `count` windows along an axis averages."""
    starts = np.arange(count) * window.down - window.before
    margin = window.before if including_pad else 0
    return np.minimum(starts + window.size, window.length + margin) - np.maximum(starts, -margin)


@rule("Unpooling")
def unpooling(call: Call, x: Value, kernel: Ints, channel_last: bool) -> Value:
    """Repeat each pixel."""
    space = len(kernel)
    if x.rank == 4 and space == 2 and cpu_kernels():  # the transpose of pooling by sums
        sizes = [image_shape(shape, space, channel_last) for shape in (call.shape, x.shape)]
        box = _box(sizes[0], kernel, sizes[1], (0, 0), kernel, x.data.dtype)
        return on_images(lambda y: data_gradient(y, *box), x, call.shape, space, channel_last)
    data = x.data
    first_axis = -len(kernel) - 1 if channel_last else -len(kernel)
    for axis, factor in enumerate(kernel, first_axis):
        data = jnp.repeat(data, factor, x.position(axis))
    return x.holding(data)
