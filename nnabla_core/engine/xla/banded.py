"""Multiply one axis by a constant matrix that is mostly zeros: a blur, or a transform of tiles."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.xla.target import on_cpu, stored

_LONGEST_AXIS = 1024  # the matrix is dense while the program is traced
_MOST_TERMS = 8


def banded(x: jax.Array, columns: np.ndarray, weights: np.ndarray, axis: int) -> jax.Array:
    """Sums of weights · x[columns]. Both are (*new, terms); the axes `new` take `axis`'s place.

    It is one loop, with as many terms as the fullest sum needs. A column beyond the edge counts
    as zero, because padding x would cost more than all the arithmetic.
    """
    columns, weights = np.broadcast_arrays(columns, weights)
    used = (np.abs(weights) > 1e-12) & (columns >= 0) & (columns < x.shape[axis])
    order = np.argsort(~used, kind="stable")[..., : max(used.sum(-1).max(), 1)]
    weights = np.take_along_axis(np.where(used, weights, 0), order, -1).astype(x.dtype)
    columns = np.take_along_axis(columns, order, -1)
    columns = np.where(weights == 0, columns[..., :1], columns)  # a neighbour is in the cache
    shape = (1,) * axis + columns.shape[:-1] + (1,) * (x.ndim - axis - 1)
    terms = []
    for k in range(columns.shape[-1]):
        weight = weights[..., k].reshape(shape)
        term = jnp.take(x, columns[..., k], axis, mode="clip") * weight
        # Zero times an infinity would be NaN.
        terms.append(term if weight.all() else jnp.where(weight == 0, 0, term))
    return sum(terms[1:], terms[0])


def times_matrix(x: jax.Array, weights: np.ndarray, axis: int) -> jax.Array:
    """Multiply an axis by (new, old) weights, and the gradient by their transpose.

    Only the weights that are not zero are used, or one infinity would fill its row with NaN.
    """

    @jax.custom_vjp
    def apply(x: jax.Array) -> jax.Array:
        return banded(x, np.arange(weights.shape[1]), weights, axis)

    apply.defvjp(lambda x: (apply(x), None), lambda _, dy: (times_matrix(dy, weights.T, axis),))
    return apply(x)


def picked(x: jax.Array, sources: np.ndarray, axis: int) -> jax.Array:
    """x[sources] along an axis. JAX's own gradient would be a scatter, which is slow on a CPU."""
    length = x.shape[axis]
    is_sparse = length <= _LONGEST_AXIS and np.bincount(sources, minlength=1).max() <= _MOST_TERMS
    if not (is_sparse and x.size and on_cpu()):
        return jnp.take(x, sources, axis)
    return stored(times_matrix(stored(x), np.eye(length, dtype=np.float32)[sources], axis))
