"""Convolutions, their transposes, and the functions that nnabla composes from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from nnabla_core.engine.xla.blurs import blur, separated
from nnabla_core.engine.xla.convolution import Geometry, convolve, data_gradient
from nnabla_core.engine.xla.rules import shapes
from nnabla_core.engine.xla.rules.layouts import (
    as_filters,
    image_shape,
    on_images,
    to_channel_first,
)
from nnabla_core.engine.xla.rules.matrices import add_bias
from nnabla_core.engine.xla.rules.table import RULES, Call, Ints, rule
from nnabla_core.engine.xla.target import on_cpu
from nnabla_core.engine.xla.value import Value

_ACTIVATIONS = {
    "": "Identity",
    "identity": "Identity",
    "relu": "ReLU",
    "relu6": "ReLU6",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "leaky_relu": "LeakyReLU",
    "elu": "ELU",
}


@rule("Convolution", "Deconvolution")
def convolution(
    call: Call, x: Value, w: Value, bias: Any = None, *, channel_last: bool = False, **args: Any
) -> Value:
    """w is (out, in / group, *kernel), or (out, *kernel, in / group) with `channel_last`.

    A deconvolution is the transpose of the convolution that maps its output's shape to x's.
    """
    space = w.rank - 2
    filters = as_filters(to_channel_first(w, space) if channel_last else w)
    sizes = [image_shape(shape, space, channel_last)[:-1] for shape in (x.shape, call.shape)]
    is_transposed = call.function.endswith("Deconvolution")
    inputs, outputs = reversed(sizes) if is_transposed else sizes
    geometry = Geometry.of(inputs, filters.shape[:-2], outputs, args, call.precision)
    apply = data_gradient if is_transposed else convolve
    taps = None if w.known is None or on_cpu() else separated(w.known, geometry)

    def layer(images: jax.Array) -> jax.Array:
        if taps is not None:
            return add_bias(blur(images, taps, geometry, is_transposed), bias)
        return add_bias(apply(images, filters.astype(images.dtype), geometry), bias)

    return on_images(layer, x, call.shape, space, channel_last)


@rule("DepthwiseConvolution")
def depthwise(call: Call, x: Value, w: Value, *bias: Value, multiplier: int, **args: Any) -> Value:
    """A convolution with a group for each input channel. w is (out, *kernel)."""
    filters = Value.plain(w.array[:, None])
    return convolution(call, x, filters, *bias, group=w.shape[0] // multiplier, **args)


@rule("DepthwiseDeconvolution")
def depthwise_deconvolution(
    call: Call, x: Value, w: Value, *bias: Value, divisor: int, **args: Any
) -> Value:
    """A deconvolution with a group for each output channel. w is (in, *kernel)."""
    filters = Value.plain(w.array[:, None])
    return convolution(call, x, filters, *bias, group=w.shape[0] // divisor, **args)


@rule("FusedConvolution")
def fused_convolution(
    call: Call,
    x: Value,
    w: Value,
    *optional: Value,
    pad: Ints,
    pad_mode: str,
    constant_value: float,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    nonlinearity: str,
    nonlinearity_args: Sequence[float],
    **args: Any,
) -> Value:
    """Padding, a convolution with a bias or a batch norm, a residual, and an activation.

    `optional` is the bias or the batch norm's four inputs, if any, and then the residual, if any.
    """
    space = w.rank - 2
    channel_last = args["channel_last"]
    if len(pad) != space or pad_mode != "constant" or constant_value != 0:
        widths = [width for width in pad for _ in range(2)] if len(pad) == space else list(pad)

        x = shapes.pad(call, x, widths, pad_mode, constant_value)
        pad = [0] * space

    if len(optional) >= 4:
        y = RULES["BatchNormalization"](
            call,
            convolution(call, x, w, pad=pad, **args),
            *optional[:4],
            axes=[x.rank - 1 if channel_last else x.rank - 1 - space],
            decay_rate=decay_rate,
            eps=eps,
            batch_stat=batch_stat,
            no_scale=False,
            no_bias=False,
        )
        residual = optional[4:]
    else:
        bias = [value for value in optional[:1] if value.rank == 1]
        y = convolution(call, x, w, *bias, pad=pad, **args)
        residual = optional[len(bias) :]

    if residual:
        y = RULES["Add2"](call, y, *residual)
    slope = {"alpha": nonlinearity_args[0]} if nonlinearity in ("leaky_relu", "elu") else {}
    return RULES[_ACTIVATIONS[nonlinearity]](call, y, **slope)
