"""ONNX rules for dense layers, convolutions, pooling and normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from nnabla_core.export.onnx.builder import OnnxCall, Tensor, rule

Ints = Sequence[int]


@rule("Affine")
def affine(call: OnnxCall, x: Tensor, w: Tensor, *bias: Tensor, base_axis: int) -> Tensor:
    """A dense layer on the axes from `base_axis` on."""
    features = math.prod(cast(Ints, x.shape[base_axis:]))
    y = x.reshape([-1, features]).op("MatMul", w.reshape([features, -1]))
    if bias:
        y = y + bias[0].reshape([-1])
    return y.reshape(call.shape)


@rule("BatchMatmul")
def matrix_product(
    call: OnnxCall, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool
) -> Tensor:
    """Products of the matrices in the last two axes."""
    swap = [*range(a.rank - 2), a.rank - 1, a.rank - 2]
    a = a.op("Transpose", perm=swap) if transpose_a else a
    b = b.op("Transpose", perm=swap) if transpose_b else b
    return a.op("MatMul", b)


@rule("Convolution", "Deconvolution")
def convolution(
    call: OnnxCall,
    x: Tensor,
    w: Tensor,
    *bias: Tensor,
    base_axis: int,
    pad: Ints,
    stride: Ints,
    dilation: Ints,
    group: Any,
    channel_last: bool = False,
    **transposed: Ints,
) -> Tensor:
    """A convolution or its transpose, which alone has `output_padding`."""
    call.require(not channel_last, "with channel_last")
    call.require(isinstance(group, int), "with a group for each example")
    if base_axis != 1:
        x = x.reshape([-1, *x.shape[base_axis:]])
    kind = "ConvTranspose" if "Deconvolution" in call.node.function else "Conv"
    geometry = {"pads": [*pad, *pad], "strides": stride, "dilations": dilation, **transposed}
    y = x.op(kind, w, *bias, group=group, **geometry)
    return y if base_axis == 1 else y.reshape(call.shape)


@rule("DepthwiseConvolution")
def depthwise(
    call: OnnxCall, x: Tensor, w: Tensor, *bias: Tensor, multiplier: int, **args: Any
) -> Tensor:
    """A convolution with a group for each input channel."""
    filters = w.op("Unsqueeze", call.graph.integers([1]))
    return convolution(call, x, filters, *bias, group=x.shape[args["base_axis"]], **args)


@rule("MaxPooling", "AveragePooling")
def pooling(
    call: OnnxCall,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    ignore_border: bool,
    pad: Ints,
    channel_last: bool,
    including_pad: bool = True,
) -> Tensor:
    """The maximum or the mean of each window."""
    call.require(not channel_last, "with channel_last")
    call.require(ignore_border, "with ignore_border=False")
    call.require(x.rank == len(kernel) + 2, "without exactly one batch axis and one of channels")
    window = {"kernel_shape": kernel, "strides": stride, "pads": [*pad, *pad]}
    if call.node.function == "MaxPooling":
        return x.op("MaxPool", **window)
    return x.op("AveragePool", count_include_pad=int(including_pad), **window)


@rule("GlobalAveragePooling")
def global_pooling(call: OnnxCall, x: Tensor) -> Tensor:
    """The mean of each feature map."""
    return x.mean([2, 3])


@rule("Unpooling")
def unpooling(call: OnnxCall, x: Tensor, kernel: Ints, channel_last: bool) -> Tensor:
    """Each pixel repeated."""
    factors = [*kernel, 1] if channel_last else kernel
    scales = [*[1] * (x.rank - len(factors)), *factors]
    whole_image = np.empty(0)
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x.op("Resize", whole_image, scales, mode="nearest", **nearest)


@rule("BatchNormalization")
def batch_norm(
    call: OnnxCall,
    x: Tensor,
    *rest: Tensor,
    axes: Ints,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    **flags: bool,
) -> Tensor:
    """Normalisation by the running statistics."""
    call.require(not batch_stat, "with batch_stat=True, which is for training")
    *learned, mean, variance = rest
    return _scaled(call, (x - mean) / (variance + eps).op("Sqrt"), learned, **flags)


@rule("LayerNormalization", "InstanceNormalization")
def layer_norm(
    call: OnnxCall,
    x: Tensor,
    *learned: Tensor,
    batch_axis: Ints,
    eps: float,
    channel_axis: int | None = None,
    **flags: bool,
) -> Tensor:
    """Normalisation of each example, or of each of its channels."""
    kept = batch_axis if channel_axis is None else [*batch_axis, channel_axis]
    axes = sorted(set(range(x.rank)) - {axis % x.rank for axis in kept})
    return _scaled(call, _standardised(x, axes, eps), learned, **flags)


@rule("GroupNormalization")
def group_norm(
    call: OnnxCall,
    x: Tensor,
    *learned: Tensor,
    num_groups: int,
    channel_axis: int,
    batch_axis: Ints,
    eps: float,
    **flags: bool,
) -> Tensor:
    """Normalisation of each group of channels in each example."""
    call.require(channel_axis == 1 and tuple(batch_axis) == (0,), "unless its axes are N, C, ...")
    group_size = math.prod(cast(Ints, x.shape[1:])) // num_groups
    groups = _standardised(x.reshape([x.shape[0], num_groups, group_size]), [2], eps)
    return _scaled(call, groups.reshape(x.shape), learned, **flags)


def _standardised(x: Tensor, axes: Ints, eps: float) -> Tensor:
    centred = x - x.mean(axes)
    return centred / ((centred * centred).mean(axes) + eps).op("Sqrt")


def _scaled(
    call: OnnxCall, x: Tensor, learned: Sequence[Tensor], no_scale: bool, no_bias: bool
) -> Tensor:
    """`learned` is beta and then gamma, less whichever the flags leave out."""
    call.require(len(call.node.outputs) == 1, "with output_stat=True")
    x = x if no_scale else x * learned[-1]
    return x if no_bias else x + learned[0]
