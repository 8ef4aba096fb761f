"""The product of a dense layer, and the split of an array, with gradients that stay fast."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.target import stored


@jax.custom_vjp
def product(x: jax.Array, w: jax.Array) -> jax.Array:
    """x @ w, for rows of examples and a matrix of weights."""
    return x @ w


def _product_backward(saved: Sequence[jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, w = saved
    # The matrix kernel reads a transposed operand slowly, and an unrolled recurrent network would
    # pay that at each step. A transposed copy is made once.
    return (dy @ stored(w.T)).astype(x.dtype), (x.T @ dy).astype(w.dtype)


product.defvjp(lambda x, w: (product(x, w), (x, w)), _product_backward)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def unstacked(x: jax.Array, axis: int) -> list[jax.Array]:
    """The inverse of `jnp.stack`. JAX's gradient would pad each part to the whole, and add them."""
    return [jax.lax.index_in_dim(x, index, axis, False) for index in range(x.shape[axis])]


def _unstacked_backward(axis: int, _: None, parts: Sequence[jax.Array]) -> tuple[jax.Array]:
    return (stored(jnp.stack([stored(part) for part in parts], axis)),)


unstacked.defvjp(lambda x, axis: (unstacked(x, axis), None), _unstacked_backward)
