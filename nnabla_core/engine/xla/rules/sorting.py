"""Sorting, searching, and the largest elements."""

from __future__ import annotations

import math
from functools import partial

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule


def as_rows(x: jax.Array, base_axis: int) -> jax.Array:
    """One row for each sample. The axes before `base_axis` count the samples."""
    return x.reshape(-1, math.prod(x.shape[base_axis:]))


def top_k_mask(scores: jax.Array, k: int) -> jax.Array:
    """Whether each element is among the k largest of its row. `scores` is (rows, columns)."""
    _, columns = jax.lax.top_k(scores, k)
    rows = jnp.arange(len(scores))[:, None]
    return jnp.zeros(scores.shape, bool).at[rows, columns].set(True)


def search_rows(sequences: jax.Array, values: jax.Array, side: str) -> jax.Array:
    """Where each value belongs in the sorted sequence of its row. Rows are along the last axis."""
    search = jax.vmap(partial(jnp.searchsorted, side=side))
    return search(as_rows(sequences, -1), as_rows(values, -1)).reshape(values.shape)


@array_rule("Sort")
def sort(
    call: Call, x: jax.Array, axis: int, reverse: bool, with_index: bool, only_index: bool
) -> list[jax.Array]:
    """Sort along an axis, with nnabla's gradient."""
    order = jnp.argsort(-x if reverse else x, axis)
    first = order if only_index else jnp.take_along_axis(x, order, axis)
    # nnabla permutes dy by `order`, where the derivative would permute it by the inverse.
    surrogate = jnp.take_along_axis(x, jnp.argsort(order, axis), axis)
    return [with_gradient_of(first, surrogate), order][: len(call.shapes)]


@array_rule("TopKData")
def top_k(
    call: Call,
    x: jax.Array,
    k: int,
    abs: bool,
    reduce: bool,
    base_axis: int,
    largest: bool,
    with_index: bool,
) -> list[jax.Array]:
    """The k largest or smallest elements of each sample: alone, or in place among zeros."""
    rows = as_rows(x, base_axis)
    scores = jnp.abs(rows) if abs else rows
    scores = jax.lax.stop_gradient(scores if largest else -scores)
    if not reduce:
        kept = jnp.where(top_k_mask(scores, k), rows, 0)
        return [with_gradient_of(kept.reshape(x.shape), x)]
    _, columns = jax.lax.top_k(scores, k)
    values = jnp.take_along_axis(rows, columns, 1).reshape(call.shape)
    return [values, columns.reshape(call.shape)] if with_index else [values]


@array_rule("SearchSorted")
def search_sorted(call: Call, sequences: jax.Array, values: jax.Array, right: bool) -> jax.Array:
    """The places at which the values would keep the sequences sorted."""
    return search_rows(sequences, values, "right" if right else "left")
