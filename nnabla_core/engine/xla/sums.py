"""Sums and broadcasts, each the other's gradient, in the forms that XLA runs fast on a CPU."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.target import on_cpu, on_one_device, stored

_SMALL = 4096  # below this many elements, a plain reduction beats a call to the matrix kernel
_MOST_ROWS = 64


def sum_over(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    """Sum in float32, keeping the axes."""
    axes = set(axes)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    x = x.astype(jnp.float32)
    return x if shape == x.shape else _sum_to(x, x.shape, shape)


def mean_over(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    total = sum_over(x, axes)
    return total * (total.size / x.size)


def expand(x: jax.Array, shape: Shape) -> jax.Array:
    """Broadcast to a shape of the same rank."""
    if x.shape == tuple(shape):
        return x
    if math.prod(shape) < _SMALL:
        return jnp.broadcast_to(x, shape)
    return _expand(x, x.shape, tuple(shape))


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _sum_to(x: jax.Array, large: Shape, small: Shape) -> jax.Array:
    axes = [axis for axis in range(x.ndim) if large[axis] != small[axis]]
    first, last = axes[0], axes[-1] + 1
    outer, length, inner = (math.prod(s) for s in (large[:first], large[first:last], large[last:]))
    adjacent = math.prod(small[first:last]) == 1
    rows_are_cheap = inner == 1 or outer == 1 or (outer <= _MOST_ROWS and on_one_device())
    if x.size < _SMALL or not (adjacent and on_cpu() and rows_are_cheap):
        return x.sum(axes, keepdims=True)
    if inner == 1:
        left, right = x.reshape(outer, length), jnp.ones(length, x.dtype)
    else:  # a row of ones and zeros for each sum: wasteful, but XLA's batched form is far slower
        left, right = jnp.eye(outer, dtype=x.dtype).repeat(length, 1), x.reshape(-1, inner)
    if outer == 1:  # or XLA drops that axis itself, and the product becomes a slow loop
        left = left[0]
    total = stored(left) @ stored(right)
    return total.reshape(small)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _expand(x: jax.Array, small: Shape, large: Shape) -> jax.Array:
    return jnp.broadcast_to(stored(x), large)  # or each element of the result computes its x anew


def _expand_backward(small: Shape, large: Shape, _: None, dy: jax.Array) -> tuple[jax.Array]:
    return (_sum_to(dy.astype(jnp.float32), large, small).astype(dy.dtype),)


_sum_to.defvjp(
    lambda x, large, small: (_sum_to(x, large, small), None),
    lambda large, small, _, dy: (_expand(dy, small, large),),
)
_expand.defvjp(lambda x, small, large: (_expand(x, small, large), None), _expand_backward)
