"""Normalisations with state or several outputs. The common ones are in normalisation.py."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.rules import normalisation  # noqa: F401  (its rules are wrapped here)
from nnabla_core.engine.xla.rules.sorting import as_rows
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import RULES, Call, Ints, Rule, array_rule
from nnabla_core.engine.xla.value import Value


@array_rule("SpectralNorm")
def spectral_norm(
    call: Call,
    w: jax.Array,
    old_u: jax.Array,
    dim: int,
    itr: int,
    eps: float,
    test: bool,
    output_u: bool,
) -> list[jax.Array]:
    """w over its largest singular value, by power iteration (Miyato et al. 2018, algorithm 1)."""

    def unit(vector: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(vector / jnp.sqrt((vector**2).sum() + eps))

    matrix = as_rows(jnp.moveaxis(w, dim, 0), base_axis=1)
    u = old_u.ravel()
    for _ in range(itr):
        v = unit(u @ matrix)
        u = unit(matrix @ v)
    if not test:
        call.overwrite(old_u, u)
    normalised = w / (u @ (matrix @ v))
    return [normalised, jax.lax.stop_gradient(old_u)] if output_u else [normalised]


@array_rule("MeanSubtraction")
def mean_subtraction(
    call: Call,
    x: jax.Array,
    old_mean: jax.Array,
    old_count: jax.Array,
    base_axis: int,
    update_running_mean: bool,
) -> jax.Array:
    """x minus the mean of all the batches so far."""
    if not update_running_mean:
        return x - jax.lax.stop_gradient(old_mean)
    rows = as_rows(x, base_axis)
    count = jax.lax.stop_gradient(old_count).reshape(()) + 1
    mean = old_mean + (rows.mean(0).reshape(old_mean.shape) - old_mean) / count
    call.overwrite(old_mean, mean)
    call.overwrite(old_count, count)
    # nnabla counts each element's own share of the mean, but not its effect on other samples.
    return with_gradient_of(x - mean, x * (1 - 1 / (count * len(rows))))


def _moments(x: jax.Array, kept_axes: Ints) -> list[jax.Array]:
    """The mean and the variance over the other axes, which stay with length 1."""
    axes = tuple(set(range(x.ndim)) - {axis % x.ndim for axis in kept_axes})
    return [x.mean(axes, keepdims=True), x.var(axes, keepdims=True)]


@array_rule("TensorNormalization")
def tensor_norm(
    call: Call,
    x: jax.Array,
    *learned: jax.Array,
    axes: Ints,
    eps: float,
    no_scale: bool,
    no_bias: bool,
) -> list[jax.Array]:
    """Standardise over all but `axes`. `learned` is beta and gamma, or those the flags keep."""
    mean, variance = _moments(x, axes)
    y = (x - mean) * jax.lax.rsqrt(variance + eps)
    if not no_scale:
        y = y * learned[-1]
    if not no_bias:
        y = y + learned[0]
    return [y, mean, variance][: len(call.shapes)]


def _batch_statistics(x: jax.Array, args: dict[str, Any]) -> list[jax.Array]:
    """The mean and the variance that the normalisation with these arguments divides out."""
    kept_axes = [axis % x.ndim for axis in args.get("axes", args.get("batch_axis", ()))]
    if "channel_axis" not in args:
        return _moments(x, kept_axes)
    channel_axis = args["channel_axis"] % x.ndim
    groups = args.get("num_groups", x.shape[channel_axis])
    grouped = x.reshape(*x.shape[:channel_axis], groups, -1, *x.shape[channel_axis + 1 :])
    moved_axes = [axis + 1 if axis > channel_axis else axis for axis in kept_axes]
    return _moments(grouped, [*moved_axes, channel_axis])


def _with_statistics(normalise: Rule) -> Rule:
    """Let a rule with one output also give the mean and the variance, for `output_stat=True`."""

    def apply(call: Call, x: Value, *rest: Value, **args: Any) -> Any:
        y = normalise(replace(call, shapes=call.shapes[:1]), x, *rest, **args)
        if len(call.shapes) == 1:
            return y
        statistics = _batch_statistics(x.array.astype(jnp.float32), args)
        return [y, *(Value.plain(array.reshape(call.shapes[1])) for array in statistics)]

    return apply


for _name in (
    "BatchNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "WeightStandardization",
):
    RULES[_name] = _with_statistics(RULES[_name])
