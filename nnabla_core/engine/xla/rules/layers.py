"""Matrix products, convolutions, pooling and resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.convolution import Geometry, convolve
from nnabla_core.engine.xla.filters import Window, filtered, maximum
from nnabla_core.engine.xla.rules.table import Call, rule
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.value import Value, channels_last, filter_order

Ints = Sequence[int]


def _add_bias(y: jax.Array, bias: Value | None) -> jax.Array:
    """Along the last axis."""
    if bias is None:
        return y
    return y + expand(bias.array.reshape(*(1,) * (y.ndim - 1), -1).astype(y.dtype), y.shape)


@rule("Affine")
def affine(call: Call, x: Value, w: Value, bias: Value | None = None, *, base_axis: int) -> Value:
    width = math.prod(x.shape[base_axis:])
    y = x.array.reshape(-1, width) @ w.array.reshape(width, -1)
    return Value.plain(_add_bias(y, bias).reshape(call.shape))


@rule("BatchMatmul")
def batch_matmul(call: Call, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    left = a.array.swapaxes(-1, -2) if transpose_a else a.array
    right = b.array.swapaxes(-1, -2) if transpose_b else b.array
    return Value.plain(left @ right)


@rule("Einsum")
def einsum(call: Call, *operands: Value, equation: str) -> Value:
    return Value.plain(jnp.einsum(equation, *(operand.array for operand in operands)))


def _on_images(call: Call, x: Value, space: int, function: Callable[[Any], jax.Array]) -> Value:
    """Apply a function of (batch, *space, channels) to a value that ends in `space` such axes."""
    order = channels_last(space + 2)
    if x.rank == space + 2:
        return Value(function(x.stored_as(order)), order)
    channels = x.shape[-space - 1] if x.rank > space else 1
    images = Value.plain(x.array.reshape(-1, channels, *x.shape[-space:]))
    return Value.plain(Value(function(images.stored_as(order)), order).array.reshape(call.shape))


def _convolver(w: Value, geometry: Geometry) -> Callable[[jax.Array], jax.Array]:
    order = filter_order(w.rank)
    known = None if w.known is None else w.known.transpose(order)
    return lambda x: convolve(x, w.stored_as(order).astype(x.dtype), geometry, known)


def _geometry(call: Call, pad: Ints, stride: Ints, dilation: Ints, group: int, **rest: Any) -> Any:
    call.require("channel_last", rest.pop("channel_last", False), False)
    return Geometry(tuple(pad), tuple(stride), tuple(dilation), group)


@rule("Convolution")
def convolution(call: Call, x: Value, w: Value, bias: Value | None = None, **args: Any) -> Value:
    apply = _convolver(w, _geometry(call, **args))
    return _on_images(call, x, w.rank - 2, lambda images: _add_bias(apply(images), bias))


@rule("Deconvolution")
def deconvolution(call: Call, x: Value, w: Value, bias: Value | None = None, **args: Any) -> Value:
    apply, space = _convolver(w, _geometry(call, **args)), w.rank - 2

    def transposed(y: jax.Array) -> jax.Array:
        shape = (len(y), *call.shape[-space:], call.shape[-space - 1])
        return _add_bias(jax.vjp(apply, jnp.zeros(shape, y.dtype))[1](y)[0], bias)

    return _on_images(call, x, space, transposed)


@rule("DepthwiseConvolution")
def depthwise(call: Call, x: Value, w: Value, *bias: Value, multiplier: int, **args: Any) -> Value:
    filters = Value.plain(w.array[:, None])
    return convolution(call, x, filters, *bias, group=w.shape[0] // multiplier, **args)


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
    call.require("channel_last", channel_last, False)
    space = len(kernel)

    def pool(images: jax.Array) -> jax.Array:
        total = images
        for i in reversed(range(space)):  # the last axis first, so that ties go as in nnabla
            length, span = images.shape[i + 1], (call.shape[i - space] - 1) * stride[i] + kernel[i]
            window = Window(kernel[i], i + 1, length, pad[i], span - length - pad[i], 1, stride[i])
            is_max = call.function == "MaxPooling"
            total = maximum(total, window) if is_max else filtered(total, (1,) * kernel[i], window)
        if call.function != "AveragePooling":
            return total
        sizes = [_window_sizes(*axis, including_pad) for axis in zip(
            images.shape[1:-1], call.shape[-space:], kernel, stride, pad)]  # fmt: skip
        return total / functools.reduce(np.multiply.outer, sizes)[..., None].astype(total.dtype)

    return _on_images(call, x, space, pool)


def _window_sizes(
    length: int, count: int, kernel: int, stride: int, pad: int, including_pad: bool
) -> np.ndarray:
    starts = np.arange(count) * stride - pad
    margin = pad if including_pad else 0
    return np.minimum(starts + kernel, length + margin) - np.maximum(starts, -margin)


@rule("Unpooling")
def unpooling(call: Call, x: Value, kernel: Ints, channel_last: bool) -> Value:
    call.require("channel_last", channel_last, False)
    data = x.data
    for axis, factor in enumerate(kernel, -len(kernel)):
        data = jnp.repeat(data, factor, x.position(axis))
    return x.holding(data)


@rule("Interpolate")
def interpolate(call: Call, x: Value, output_size: Shape, channel_last: bool, **args: Any) -> Value:
    call.require("channel_last", channel_last, False)
    data = x.data
    for axis, size in enumerate(output_size, -len(output_size)):
        matrix, position = _resize_matrix(x.shape[axis], size, **args), x.position(axis)
        if args["mode"] == "nearest":
            data = jnp.take(data, matrix.argmax(0), position)
        else:
            product = jnp.tensordot(
                data, matrix.astype(data.dtype), (position, 0), precision="highest"
            )
            data = jnp.moveaxis(product, -1, position)
    return x.holding(data)


def _resize_matrix(
    old: int, new: int, mode: str, align_corners: bool, half_pixel: bool, half_pixel_for_nn: bool
) -> np.ndarray:
    """(old, new) weights. The arithmetic is float32, so that it rounds as nnabla's does."""
    target, half = np.arange(new, dtype=np.float32), np.float32(0.5)
    if mode == "nearest" and half_pixel_for_nn:
        source = np.float32(old / new) * (target + half)
    else:
        scale = np.float32(0 if new == 1 else (old - align_corners) / (new - align_corners))
        source = np.maximum(scale * (target + half) - half, 0) if half_pixel else scale * target
    source = np.minimum(np.floor(source) if mode == "nearest" else source, old - 1)
    return np.maximum(1 - np.abs(np.arange(old)[:, None] - source), 0)
