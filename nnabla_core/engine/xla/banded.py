"""Multiply one axis by a constant matrix that is mostly zeros: a blur, or a transform of tiles."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np


def banded(x: jax.Array, matrix: np.ndarray, axis: int) -> jax.Array:
    """`matrix` is (*new, x.shape[axis]), and the axes `new` take the place of `axis`.

    It is one loop with a term for each entry of the fullest row. The edges are in the matrix,
    because padding x would cost more than all the arithmetic.
    """
    used = np.abs(matrix) > 1e-12
    columns = np.argsort(~used, kind="stable")[..., : max(used.sum(-1).max(), 1)]
    weights = np.take_along_axis(matrix, columns, -1).astype(x.dtype)
    columns = np.where(weights == 0, columns[..., :1], columns)  # a far-off NaN stays out
    shape = (1,) * axis + matrix.shape[:-1] + (1,) * (x.ndim - axis - 1)
    terms = [
        weights[..., k].reshape(shape) * jnp.take(x, columns[..., k], axis, mode="clip")
        for k in range(columns.shape[-1])
    ]
    return sum(terms[1:], terms[0])
