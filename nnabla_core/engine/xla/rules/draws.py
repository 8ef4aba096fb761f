"""Functions with no input: constants and random draws. And dropout."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.table import Call, rule
from nnabla_core.engine.xla.value import Value


@rule("Constant")
def constant(call: Call, val: float, shape: Shape) -> Value:
    return Value.plain(jnp.full(call.shape, val, jnp.float32))


@rule("Arange")
def arange(call: Call, start: float, stop: float, step: float) -> Value:
    return Value.plain(jnp.asarray(start + step * np.arange(call.shape[0]), jnp.float32))


@rule("Linspace")
def linspace(call: Call, start: float, stop: float, num: int) -> Value:
    return Value.plain(jnp.asarray(np.linspace(start, stop, num), jnp.float32))


@rule("Randn")
def normal(call: Call, mu: float, sigma: float, shape: Shape) -> Value:
    return Value.plain(mu + sigma * jax.random.normal(call.new_key(), call.shape))


@rule("Rand")
def uniform(call: Call, low: float, high: float, shape: Shape) -> Value:
    return Value.plain(jax.random.uniform(call.new_key(), call.shape, minval=low, maxval=high))


@rule("Randint")
def integers(call: Call, low: int, high: int, shape: Shape) -> Value:
    bits = jax.random.bits(call.new_key(), call.shape)
    return Value.plain(low + (bits % np.uint32(high - low)).astype(jnp.float32))


@rule("Dropout")
def dropout(call: Call, x: Value, p: float) -> list[Value]:
    keep = jax.random.bernoulli(call.new_key(), 1 - p, x.data.shape)
    mask = keep.astype(x.data.dtype)
    return [x.holding(x.data * mask / (1 - p)), x.holding(mask)]
