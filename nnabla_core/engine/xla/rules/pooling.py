"""Pooling over windows, one axis at a time."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.xla.filters import Window, filtered, maximum
from nnabla_core.engine.xla.rules.layouts import image_shape, on_images
from nnabla_core.engine.xla.rules.table import Call, Ints, rule
from nnabla_core.engine.xla.target import on_cpu
from nnabla_core.engine.xla.value import Value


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
        for window in reversed(windows):  # the last axis first, so that ties go as in nnabla
            if not on_cpu():
                images = _by_xla(images, window, call.function == "MaxPooling")
            elif call.function == "MaxPooling":
                images = maximum(images, window)
            else:
                images = filtered(images, (1,) * window.size, window)
        if call.function != "AveragePooling":
            return images
        sizes = [_sizes(window, count, including_pad) for window, count in zip(windows, counts)]
        return images / functools.reduce(np.multiply.outer, sizes)[..., None].astype(images.dtype)

    return on_images(pool, x, call.shape, space, channel_last)


def _by_xla(x: jax.Array, window: Window, is_maximum: bool) -> jax.Array:
    """XLA's own windowed reduction, for a GPU. On a CPU, shifted views are faster."""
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
    data = x.data
    first_axis = -len(kernel) - 1 if channel_last else -len(kernel)
    for axis, factor in enumerate(kernel, first_axis):
        data = jnp.repeat(data, factor, x.position(axis))
    return x.holding(data)
