"""Sums and broadcasts, each the other's gradient, in the forms that XLA runs fast on a CPU."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.target import cpu_kernels, on_cpu, on_each_device, on_one_device, stored

_SMALL = 4096  # below this many elements, a plain reduction beats a call to a kernel
_SHORT = 16  # and so it does for many sums of at most this many terms
_MOST_TERMS = 8  # a longer sum inside a loop is not unrolled, and then the loop is not vectorised


def sum_over(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    """Sum in float32, keeping the axes."""
    axes = set(axes)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    x = x.astype(jnp.float32)
    return x if shape == x.shape else _sum_to(x, x.shape, shape)


def mean_over(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    """Average in float32, keeping the axes."""
    total = sum_over(x, axes)
    return total * (total.size / x.size)


def expand(x: jax.Array, shape: Shape) -> jax.Array:
    """Broadcast to a shape of the same rank."""
    if x.shape == tuple(shape):
        return x
    if math.prod(shape) < _SMALL:
        return jnp.broadcast_to(x, shape)
    return _expand(x, x.shape, tuple(shape))


def sum_of(
    term: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array, y: jax.Array, small: Shape
) -> jax.Array:
    """term(x, y) in float32, summed down to the shape `small`. y has that shape or x's.

    Neighbouring terms are added as they are computed, so that they are never all written out.
    """
    if x.shape == small:
        return term(x.astype(jnp.float32), y.astype(jnp.float32))
    if x.size >= _SMALL:
        x = stored(x)
        y = stored(y)
    terms = term(x.astype(jnp.float32), y.astype(jnp.float32))
    axis = _summed_axes(x.shape, small)[-1]
    if x.size >= _SMALL and on_cpu() and math.prod(x.shape[axis + 1 :]) > 1:
        count = max(n for n in range(1, _MOST_TERMS + 1) if x.shape[axis] % n == 0)
        terms = terms.reshape(*x.shape[:axis], -1, count, *x.shape[axis + 1 :]).sum(axis + 1)
    return terms if terms.shape == small else _sum_to(terms, terms.shape, small)


def _summed_axes(large: Shape, small: Shape) -> list[int]:
    return [axis for axis in range(len(large)) if large[axis] != small[axis]]


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _sum_to(x: jax.Array, large: Shape, small: Shape) -> jax.Array:
    """By a kernel or a matrix product, if the summed axes are adjacent."""
    axes = _summed_axes(large, small)
    summed = slice(axes[0], axes[-1] + 1)
    outer = math.prod(large[: summed.start])
    length = math.prod(large[summed])
    inner = math.prod(large[summed.stop :])
    adjacent = math.prod(small[summed]) == 1
    if x.size < _SMALL or not (adjacent and on_cpu()):
        return x.sum(axes, keepdims=True)

    x = stored(x)  # in its own shape: a loop that also reshapes must divide to find each index
    if inner == 1:
        return (stored(x.reshape(outer, length)) @ stored(jnp.ones(length, x.dtype))).reshape(small)
    if length <= _SHORT or cpu_kernels() is None or not (on_one_device() or outer > 1):
        return x.sum(axes, keepdims=True)
    shares = on_each_device(cpu_kernels().channelwise.sums, x.reshape(outer, length, inner))
    return shares.sum(1).reshape(small)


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


def added(x: jax.Array, y: jax.Array) -> jax.Array:
    """x + y, as one flat loop. Over images of few channels, XLA's own is three times as slow."""
    flat = stored(stored(x).ravel()) + stored(stored(y).ravel())
    return stored(stored(flat).reshape(x.shape))
