"""Quantisation, pruning and binary layers. Their gradients are straight-through estimates."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnabla_core.engine.xla.rules.elementwise import sign
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import RULES, Call, array_rule, pointwise_rules, rule
from nnabla_core.engine.xla.value import Value

_INT8 = 1  # in nnabla's numbering of types


def _binary_tanh(x: jax.Array) -> jax.Array:
    return with_gradient_of(jnp.where(x > 0, 1, -1), jnp.where(jnp.abs(x) >= 1, 0, x))


def _fixed_point(
    x: jax.Array, sign: bool, n: int, delta: float, ste_fine_grained: bool
) -> jax.Array:
    magnitude_bits = n - 1 if sign else n
    high = (2.0**magnitude_bits - 1) * delta
    low = -high if sign else 0
    rounded = jnp.clip(lax.round(x / delta) * delta, low, high)
    clipped = (x < low) | (x > high)
    return with_gradient_of(rounded, jnp.where(clipped, 0, x) if ste_fine_grained else x)


pointwise_rules(
    {
        "BinaryTanh": _binary_tanh,
        "BinarySigmoid": lambda x: (_binary_tanh(x) + 1) / 2,
        "FixedPointQuantize": _fixed_point,
        "DequantizeLinear": lambda x, scale, zero_point: (x - zero_point) * scale,
    }
)


@array_rule("Pow2Quantize")
def power_of_two(
    call: Call, x: jax.Array, sign: bool, with_zero: bool, n: int, m: int, ste_fine_grained: bool
) -> jax.Array:
    """The nearest power of two, up to 2^m. A sign and a zero each take one of the n bits."""
    exponent_bits = n
    if sign:
        exponent_bits -= 1
    if with_zero:
        exponent_bits -= 1
    lowest = max(m - (2**exponent_bits - 1), -150)  # below that, float32 has only zero
    exponent = lax.round(jnp.log2(jnp.abs(x)))
    dropped = jnp.zeros(x.shape, bool) if sign else x < 0
    too_small = (exponent < lowest) | dropped
    clipped = jnp.where(too_small, lowest, jnp.minimum(exponent, m))
    y = jnp.ldexp(jnp.ones_like(x), clipped.astype(jnp.int32))
    if with_zero:
        y = jnp.where(too_small, 0, y)
    if sign:
        y = jnp.where(x < 0, -y, y)
    surrogate = jnp.where((exponent > m) | dropped, 0, x) if ste_fine_grained else x
    return with_gradient_of(y, surrogate)


@array_rule("MinMaxQuantize")
def min_max_quantize(
    call: Call,
    x: jax.Array,
    old_low: jax.Array,
    old_high: jax.Array,
    first_level: jax.Array,
    last_level: jax.Array,
    decay: float,
    x_min_max: bool,
    ema: bool,
    ste_fine_grained: bool,
    eps: float,
) -> jax.Array:
    """Uniform levels over a range that is learned or follows x (Jacob et al. 2018, equation 12)."""
    low = old_low
    high = old_high
    if x_min_max:
        axes = tuple(axis for axis, length in enumerate(first_level.shape) if length == 1)
        low = x.min(axes, keepdims=True)
        high = x.max(axes, keepdims=True)
        if ema:
            low = decay * old_low + (1 - decay) * low
            high = decay * old_high + (1 - decay) * high
    high = jnp.where(high - low < eps, low + eps, high)
    call.overwrite(old_low, low)
    call.overwrite(old_high, high)

    # The range is moved so that zero is one of the levels.
    scale = (high - low) / (last_level - first_level)
    zero_level = jnp.clip(lax.round(first_level - low / scale), first_level, last_level)
    low = (first_level - zero_level) * scale
    high = (last_level - zero_level) * scale
    y = lax.round((jnp.clip(x, low, high) - low) / scale) * scale + low

    surrogate = jnp.where((x >= low) & (x <= high), x, 0) if ste_fine_grained else x
    if not x_min_max and not ema:
        surrogate = surrogate + jnp.where(x < low, old_low, 0) + jnp.where(x > high, old_high, 0)
    return with_gradient_of(y, surrogate)


@array_rule("QuantizeLinear")
def quantize_linear(
    call: Call,
    x: jax.Array,
    scale: jax.Array,
    zero_point: jax.Array,
    round_mode: str,
    narrow_range: bool,
    dtype: int,
) -> jax.Array:
    """round(x / scale) + zero_point, within the range of int8 or uint8."""
    rounded = jnp.rint if round_mode == "HALF_TO_EVEN" else lax.round
    low, high = (-128, 127) if dtype == _INT8 else (0, 255)
    if narrow_range:
        low += 1
    offset = jnp.clip(rounded(zero_point), low, high)
    call.overwrite(zero_point, offset)
    scaled = x / scale
    return with_gradient_of(jnp.clip(rounded(scaled) + offset, low, high), scaled)


@array_rule("Prune")
def prune(call: Call, x: jax.Array, rate: float) -> jax.Array:
    """Zero this share of the elements, the smallest in magnitude."""
    threshold = jnp.sort(jnp.abs(x).ravel())[int(np.float32(x.size - 1) * np.float32(rate))]
    if rate == 1:
        threshold = threshold + 1
    return with_gradient_of(jnp.where(jnp.abs(x) < threshold, 0, x), x)


@rule("BinaryConnectAffine", "BinaryConnectConvolution")
def binary_connect(
    call: Call, x: Value, w: Value, old_signs: Value, *bias: Value, **args: Any
) -> Value:
    """A layer with the signs of its weights (Courbariaux et al. 2015)."""
    signs = with_gradient_of(sign(w.array, args.pop("quantize_zero_to")), w.array)
    call.overwrite(old_signs.array, signs)
    layer = RULES[call.function.removeprefix("BinaryConnect")]
    return layer(call, x, Value.plain(signs), *bias, **args)


@rule("BinaryWeightAffine", "BinaryWeightConvolution")
def binary_weight(
    call: Call, x: Value, w: Value, old_signs: Value, old_scales: Value, *bias: Value, **args: Any
) -> Value:
    """Signs times each output's mean absolute weight (Rastegari et al. 2016, equation 6)."""
    name = call.function.removeprefix("BinaryWeight")
    weights = w.array
    signs = sign(weights, args.pop("quantize_zero_to"))
    input_axes = (0,) if name == "Affine" else tuple(range(1, w.rank))
    scales = jnp.abs(weights).mean(input_axes, keepdims=True)
    call.overwrite(old_signs.array, signs)
    call.overwrite(old_scales.array, scales)
    binary = with_gradient_of(signs * scales, weights)
    return RULES[name](call, x, Value.plain(binary), *bias, **args)
