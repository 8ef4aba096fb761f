"""The product of matrices, joins, splits and transposes, with gradients that stay fast."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.target import cpu_kernels, on_one_device, stored

_LARGE = 2**15  # numbers
_FEWEST_PRODUCTS = 2**14  # in one product of matrices; XLA inlines a smaller one


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def product(
    a: jax.Array, b: jax.Array, transpose_a: bool, transpose_b: bool, mixed: bool
) -> jax.Array:
    """a @ b, for two stacks of as many matrices. Either may be stored transposed.

    With `mixed`, a CPU's products may be of 16-bit integers.
    """
    columns = b.shape[-2 if transpose_b else -1]
    is_large = min(columns, *a.shape[-2:]) > 1 and a.size * columns >= _FEWEST_PRODUCTS
    if is_large and a.dtype == b.dtype == jnp.float32 and on_one_device() and cpu_kernels():
        return cpu_kernels().matrices.multiply(a, b, transpose_a, transpose_b, mixed)
    is_outer = a.shape[-2 if transpose_a else -1] == 1
    if not is_outer and max(a.size, b.size) >= _LARGE:
        a = stored(a)  # or XLA computes a matrix inside the product's loop, number by number
        b = stored(b)
    left = a.swapaxes(-1, -2) if transpose_a else a
    right = b.swapaxes(-1, -2) if transpose_b else b
    return left * right if is_outer else left @ right


def _product_backward(
    transpose_a: bool, transpose_b: bool, mixed: bool, saved: Sequence[jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    a, b = saved
    if transpose_a:
        da = product(b, dy, transpose_b, True, mixed)
    else:
        da = product(dy, b, False, not transpose_b, mixed)
    if transpose_b:
        db = product(dy, a, True, transpose_a, mixed)
    else:
        db = product(a, dy, not transpose_a, False, mixed)
    return da.astype(a.dtype), db.astype(b.dtype)


product.defvjp(lambda a, b, *flags: (product(a, b, *flags), (a, b)), _product_backward)


def joined(parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Concatenate. XLA copies on one thread, so a U-Net's skip connections go to a kernel."""
    are_large = all(part.size >= _LARGE and part.dtype == jnp.float32 for part in parts)
    are_columns = 2 <= len(parts) <= 4 and axis == parts[0].ndim - 1 > 0
    if not (are_large and are_columns and on_one_device() and cpu_kernels()):
        return stored(jnp.concatenate(parts, axis))
    halves = (parts[: len(parts) // 2], parts[len(parts) // 2 :])
    left, right = (half[0] if len(half) == 1 else joined(half, axis) for half in halves)
    return _side_by_side([left, right], left.shape[-1], right.shape[-1])[0]


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _side_by_side(arrays: list[jax.Array], left: int, right: int) -> list[jax.Array]:
    return list(cpu_kernels().matrices.moved_columns(arrays, left, right))


_side_by_side.defvjp(  # joining and splitting are each other's gradient
    lambda arrays, *widths: (_side_by_side(arrays, *widths), None),
    lambda left, right, _, gradients: (_side_by_side(gradients, left, right),),
)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def unstacked(x: jax.Array, axis: int) -> list[jax.Array]:
    """The inverse of `jnp.stack`. JAX's gradient would pad each part to the whole, and add them."""
    return [jax.lax.index_in_dim(x, index, axis, False) for index in range(x.shape[axis])]


def _unstacked_backward(axis: int, _: None, parts: Sequence[jax.Array]) -> tuple[jax.Array]:
    return (stored(jnp.stack([stored(part) for part in parts], axis)),)


unstacked.defvjp(lambda x, axis: (unstacked(x, axis), None), _unstacked_backward)


def with_reversed_axes(x: jax.Array) -> jax.Array:
    """x.T, for three axes. XLA's own loop would read a large x across its cache lines."""
    if x.size >= _LARGE and x.dtype == jnp.float32 and on_one_device() and cpu_kernels():
        return _reversed_by_kernel(x)
    return x.T


@jax.custom_vjp
def _reversed_by_kernel(x: jax.Array) -> jax.Array:
    return cpu_kernels().matrices.with_reversed_axes(x)


_reversed_by_kernel.defvjp(
    lambda x: (_reversed_by_kernel(x), None), lambda _, dy: (_reversed_by_kernel(dy),)
)
