"""Matrix products and linear algebra."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.convolution import Geometry, convolve
from nnabla_core.engine.xla.products import product
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule, rule
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.target import cpu_kernels
from nnabla_core.engine.xla.value import Value

_MANY_ROWS = 1024


def add_bias(y: jax.Array, bias: Value | None) -> jax.Array:
    """Add a bias, if there is one, along the last axis."""
    if bias is None:
        return y
    return y + expand(bias.array.reshape(*(1,) * (y.ndim - 1), -1).astype(y.dtype), y.shape)


def _dense(call: Call, rows: jax.Array, w: jax.Array) -> jax.Array:
    """rows @ w. On a CPU, many rows are a convolution, which packs w once and can use integers."""
    is_mixed = call.precision == "mixed"
    are_few = len(rows) < (_MANY_ROWS // 4 if is_mixed else _MANY_ROWS)
    if are_few or len(w) == 1 or cpu_kernels() is None:
        return product(rows, w, False, False, is_mixed)
    return convolve(rows[:, None], w[None].astype(rows.dtype), Geometry.dense(is_mixed))[:, 0]


@rule("Affine")
def affine(call: Call, x: Value, w: Value, bias: Value | None = None, *, base_axis: int) -> Value:
    """A dense layer on the axes from `base_axis` on."""
    width = math.prod(x.shape[base_axis:])
    y = _dense(call, x.array.reshape(-1, width), w.array.reshape(width, -1))
    return Value.plain(add_bias(y, bias).reshape(call.shape))


@rule("BatchMatmul")
def batch_matmul(call: Call, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    """Products of the matrices in the last two axes."""
    if math.prod(b.shape[:-2]) == 1 and not (transpose_a or transpose_b):  # a layer on tokens
        y = _dense(call, a.array.reshape(-1, a.shape[-1]), b.array.reshape(b.shape[-2:]))
        return Value.plain(y.reshape(call.shape))
    stacks = (jnp.broadcast_to(x.array, (*call.shape[:-2], *x.shape[-2:])) for x in (a, b))
    return Value.plain(product(*stacks, transpose_a, transpose_b, call.precision == "mixed"))


@rule("Einsum")
def einsum(call: Call, *operands: Value, equation: str) -> Value:
    """A sum of products in Einstein's notation."""
    return Value.plain(jnp.einsum(equation, *(operand.array for operand in operands)))


@rule("Trilu")
def triangle(call: Call, x: Value, k: int, upper: bool) -> Value:
    """The part of each matrix above or below its k-th diagonal."""
    return Value.plain(jnp.triu(x.array, k) if upper else jnp.tril(x.array, k))


@array_rule("EyeLike")
def eye_like(call: Call, x: jax.Array, k: int) -> jax.Array:
    """Ones on the k-th diagonal."""
    return jnp.eye(x.shape[0], x.shape[1], k)


@array_rule("MatrixDiag")
def diagonal_matrices(call: Call, x: jax.Array) -> jax.Array:
    """Matrices with the last axis of x on their diagonals."""
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), x[..., None], 0)


@array_rule("MatrixDiagPart")
def diagonals(call: Call, x: jax.Array) -> jax.Array:
    """The diagonals of the matrices in the last two axes."""
    return jnp.diagonal(x, axis1=-2, axis2=-1)


@array_rule("BatchInv")
def inverse(call: Call, x: jax.Array) -> jax.Array:
    """The inverse of each matrix. x is (batch, n, n)."""
    return jnp.linalg.inv(x)


@array_rule("BatchDet")
def determinant(call: Call, x: jax.Array) -> jax.Array:
    """The determinant of each matrix."""
    return jnp.linalg.det(x)


@array_rule("BatchLogdet")
def log_determinant(call: Call, x: jax.Array) -> jax.Array:
    """log |det x| for each matrix."""
    return jnp.linalg.slogdet(x)[1]


@array_rule("BatchCholesky")
def cholesky(call: Call, x: jax.Array, upper: bool) -> jax.Array:
    """The Cholesky factors. nnabla reads the lower triangle, and gives a symmetric gradient."""
    symmetric = jnp.tril(x) + jnp.tril(x, -1).swapaxes(-1, -2)
    lower = jnp.linalg.cholesky(with_gradient_of(symmetric, x))
    return lower.swapaxes(-1, -2) if upper else lower
