"""Constants, random numbers and dropout. Draws have nnabla's distributions, not its numbers."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.sorting import search_rows
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule, rule
from nnabla_core.engine.xla.value import Value


@array_rule("Constant")
def constant(call: Call, val: float, shape: Shape) -> jax.Array:
    """One number throughout."""
    return jnp.full(call.shape, val, jnp.float32)


@array_rule("Arange")
def arange(call: Call, start: float, stop: float, step: float) -> np.ndarray:
    """Numbers a step apart."""
    return start + step * np.arange(call.shape[0])


@array_rule("Linspace")
def linspace(call: Call, start: float, stop: float, num: int) -> np.ndarray:
    """Evenly spaced numbers, both ends included."""
    return np.linspace(start, stop, num)


@array_rule("Randn")
def normal(call: Call, mu: float, sigma: float, shape: Shape) -> jax.Array:
    """Normal draws."""
    return mu + sigma * jax.random.normal(call.new_key(), call.shape)


@array_rule("Rand")
def uniform(call: Call, low: float, high: float, shape: Shape) -> jax.Array:
    """Uniform draws."""
    return jax.random.uniform(call.new_key(), call.shape, minval=low, maxval=high)


@array_rule("Randint")
def integers(call: Call, low: int, high: int, shape: Shape) -> jax.Array:
    """Whole numbers from low to high - 1."""
    bits = jax.random.bits(call.new_key(), call.shape)
    return low + (bits % np.uint32(high - low)).astype(jnp.float32)


@array_rule("RandBinomial")
def binomial(call: Call, n: int, p: float, shape: Shape) -> jax.Array:
    """The number of successes in n trials."""
    return jax.random.binomial(call.new_key(), n, p, call.shape)


@array_rule("RandBeta")
def beta_draws(call: Call, alpha: float, beta: float, shape: Shape) -> jax.Array:
    """Draws from a beta distribution."""
    return jax.random.beta(call.new_key(), alpha, beta, call.shape)


@array_rule("RandGamma")
def gamma_draws(call: Call, k: float, theta: float, shape: Shape) -> jax.Array:
    """Draws from the gamma distribution of shape k and scale theta."""
    return theta * jax.random.gamma(call.new_key(), k, call.shape)


@array_rule("RandomChoice")
def choice(call: Call, x: jax.Array, weights: jax.Array, shape: Shape, replace: bool) -> jax.Array:
    """Elements from the last axis of x, with chances in proportion to their weights."""
    count = math.prod(shape)
    chances = jax.lax.stop_gradient(weights)
    if replace:
        totals = jnp.cumsum(chances, -1)
        levels = jax.random.uniform(call.new_key(), (*x.shape[:-1], count)) * totals[..., -1:]
        chosen = jnp.minimum(search_rows(totals, levels, "right"), x.shape[-1] - 1)
    else:
        # The Gumbel-top-k trick (Kool et al. 2019).
        scores = jnp.log(chances) + jax.random.gumbel(call.new_key(), x.shape)
        _, chosen = jax.lax.top_k(scores, count)
    # nnabla gives the weight of a chosen element the same gradient as the element.
    elements = with_gradient_of(x, x + weights)
    return jnp.take_along_axis(elements, chosen, -1).reshape(call.shape)


@rule("Dropout")
def dropout(call: Call, x: Value, p: float) -> list[Value]:
    """The result, and the mask, which nn.grad reads."""
    keep = jax.random.bernoulli(call.new_key(), 1 - p, x.data.shape)
    mask = keep.astype(x.data.dtype)
    return [x.holding(x.data * mask / (1 - p)), x.holding(mask)]
