"""The parts of normalisations, with gradients that pass over the large array few times."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.sums import expand, sum_of
from nnabla_core.engine.xla.target import cpu_kernels, on_each_device

_SHORTEST_ROW = 16
_FEWEST_NUMBERS = 4096


def moments(x: jax.Array, axes: Collection[int]) -> tuple[jax.Array, jax.Array]:
    """The mean and the variance in float32, keeping the axes."""
    return _moments(x, tuple(1 if axis in axes else length for axis, length in enumerate(x.shape)))


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _moments(x: jax.Array, shape: Shape) -> tuple[jax.Array, jax.Array]:
    # Two passes, since E[x²] - E[x]² loses its digits when the mean is large.
    total = _total(x, shape)
    count = x.size // total.size
    mean = total / count
    return mean, sum_of(lambda x, mean: (x - mean) ** 2, x, mean, shape) / count


def _moments_forward(x: jax.Array, shape: Shape) -> Any:
    mean, variance = _moments(x, shape)
    return (mean, variance), (x, mean)


def _moments_backward(_: Shape, saved: Any, gradients: Any) -> tuple[jax.Array]:
    x, mean = saved
    d_mean, d_variance = gradients
    count = x.size // mean.size
    centred = x - expand(mean, x.shape)
    dx = expand(d_mean / count, x.shape) + expand(2 * d_variance / count, x.shape) * centred
    return (dx.astype(x.dtype),)


@jax.custom_vjp
def scaled_and_shifted(x: jax.Array, scale: jax.Array, shift: jax.Array) -> jax.Array:
    """x * scale + shift in x's type. The other two are float32, and broadcast to x."""
    return (x * expand(scale, x.shape) + expand(shift, x.shape)).astype(x.dtype)


def _scaled_forward(x: jax.Array, scale: jax.Array, shift: jax.Array) -> Any:
    return scaled_and_shifted(x, scale, shift), (x, scale, shift)


def _scaled_backward(saved: Any, dy: jax.Array) -> tuple[jax.Array, ...]:
    x, scale, shift = saved
    dx = (dy * expand(scale, x.shape)).astype(x.dtype)
    return dx, sum_of(jnp.multiply, dy, x, scale.shape), _total(dy, shift.shape)


def has_row_kernel(x: jax.Array) -> bool:
    """Whether `along_rows` can take x, and is worth a call."""
    is_large = x.ndim > 1 and x.shape[-1] >= _SHORTEST_ROW and x.size >= _FEWEST_NUMBERS
    return is_large and x.dtype == jnp.float32 and cpu_kernels() is not None


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def along_rows(x: jax.Array, eps: float | None) -> jax.Array:
    """Along the last axis: the layer norm with this eps, or with None the softmax."""
    return _rows_forward(x, eps)[0]


def _rows_forward(x: jax.Array, eps: float | None) -> Any:
    results = on_each_device(partial(cpu_kernels().rows.normalise, eps), x)
    return results[0], results


def _rows_backward(eps: float | None, results: Any, dy: jax.Array) -> tuple[jax.Array]:
    return (on_each_device(partial(cpu_kernels().rows.differentiate, eps), *results, dy),)


def _total(x: jax.Array, shape: Shape) -> jax.Array:
    return sum_of(lambda x, _: x, x, x, shape)


along_rows.defvjp(_rows_forward, _rows_backward)
_moments.defvjp(_moments_forward, _moments_backward)
scaled_and_shifted.defvjp(_scaled_forward, _scaled_backward)
