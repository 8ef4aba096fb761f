"""Normalisations, each folded into one scale and one shift of its input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.moments import along_rows, has_row_kernel, moments, scaled_and_shifted
from nnabla_core.engine.xla.rules.reductions import p_norm
from nnabla_core.engine.xla.rules.table import Call, pointwise, rule
from nnabla_core.engine.xla.value import Value

Ints = Sequence[int]


def _other_positions(x: Value, kept: Ints) -> list[int]:
    return sorted(set(range(x.rank)) - {x.position(axis) for axis in kept})


def _normalised(
    x: Value,
    mean: jax.Array,
    variance: jax.Array,
    learned: Sequence[Value],
    eps: float,
    no_scale: bool,
    no_bias: bool,
) -> Value:
    """`learned` is beta and then gamma, less whichever the flags leave out."""
    scale = jax.lax.rsqrt(variance + eps)
    if not no_scale:
        scale = scale * learned[-1].stored_as(x.order)
    shift = -mean * scale if no_bias else learned[0].stored_as(x.order) - mean * scale
    return x.holding(scaled_and_shifted(x.data, scale, shift))


@rule("BatchNormalization")
def batch_norm(
    call: Call, x: Value, *rest: Value, axes: Ints, decay_rate: float, batch_stat: bool, **args: Any
) -> Value:
    """Batch normalisation. `rest` is beta and gamma, if present, and the running statistics."""
    call.require("number of outputs", len(call.shapes), 1)
    mean, variance = (running.stopped().stored_as(x.order) for running in rest[-2:])
    if batch_stat:
        running = (mean, variance)
        mean, variance = moments(x.data, _other_positions(x, axes))
        moved = move_running_statistics(running, (mean, variance), x.data.size, decay_rate)
        call.overwrites += map(x.holding, moved)
    return _normalised(x, mean, variance, rest[:-2], **args)


def move_running_statistics(
    running: Iterable[jax.Array], of_batch: Iterable[jax.Array], size: int, decay_rate: float
) -> list[jax.Array]:
    """The new running mean and unbiased variance, after a batch of `size` numbers."""
    mean, variance = map(jax.lax.stop_gradient, of_batch)
    count = size // mean.size
    news = (mean, variance * count / max(count - 1, 1))
    return [decay_rate * old + (1 - decay_rate) * new for old, new in zip(running, news)]


@rule("FusedBatchNormalization")
def fused_batch_norm(call: Call, *inputs: Value, nonlinearity: str, **args: Any) -> Value:
    """Batch normalisation, an optional residual, and ReLU."""
    call.require("nonlinearity", nonlinearity, "relu")
    y = batch_norm(call, *inputs[:5], no_scale=False, no_bias=False, **args)
    return pointwise(lambda y, residual=0: jax.nn.relu(y + residual), [y, *inputs[5:]])


@rule("LayerNormalization", "InstanceNormalization")
def layer_norm(
    call: Call, x: Value, *learned: Value, batch_axis: Ints, channel_axis: Any = None, **args: Any
) -> Value:
    """Normalise each example, or with `channel_axis` each of its channels."""
    call.require("number of outputs", len(call.shapes), 1)
    kept = batch_axis if channel_axis is None else [*batch_axis, channel_axis]
    positions = _other_positions(x, kept)
    if positions != [x.rank - 1] or not has_row_kernel(x.data):
        return _normalised(x, *moments(x.data, positions), learned, **args)
    y = x.holding(along_rows(x.data, args["eps"]))
    y = y if args["no_scale"] else pointwise(jnp.multiply, [y, learned[-1]])
    return y if args["no_bias"] else pointwise(jnp.add, [y, learned[0]])


@rule("GroupNormalization")
def group_norm(
    call: Call,
    x: Value,
    *learned: Value,
    num_groups: int,
    channel_axis: int,
    batch_axis: Ints,
    **args: Any,
) -> Value:
    """Normalise each example's channels in groups."""
    call.require("number of outputs", len(call.shapes), 1)
    channels = x.position(channel_axis)

    def pooled(statistic: jax.Array) -> jax.Array:
        """Give each channel the mean of its group."""
        shape = statistic.shape
        groups = statistic.reshape(*shape[:channels], num_groups, -1, *shape[channels + 1 :])
        mean = groups.mean(channels + 1, keepdims=True)
        return jnp.broadcast_to(mean, groups.shape).reshape(shape)

    # Moments per channel first, so that the large tensor is never reshaped.
    mean, variance = moments(x.data, _other_positions(x, [*batch_axis, channel_axis]))
    centre = pooled(mean)
    return _normalised(x, centre, pooled(variance + (mean - centre) ** 2), learned, **args)


@rule("WeightStandardization")
def standardised(call: Call, w: Value, channel_axis: int, eps: float) -> Value:
    """Give each filter mean 0 and variance 1."""
    mean, variance = moments(w.data, _other_positions(w, [channel_axis]))
    return _normalised(w, mean, variance, (), eps, no_scale=True, no_bias=True)


@rule("WeightNormalization")
def weight_norm(call: Call, w: Value, length: Value, dim: int, eps: float) -> Value:
    """Give each filter its learned length."""
    norm = p_norm(w.data, _other_positions(w, [dim]), 2, eps)
    return w.holding(w.data * (length.array.reshape(norm.shape) / norm))


@rule("NormNormalization")
def unit_norm(call: Call, x: Value, p: float, axes: Ints, eps: float) -> Value:
    """Divide by the p-norm over `axes`."""
    return x.holding(x.data / (p_norm(x.data, [x.position(axis) for axis in axes], p) + eps))
