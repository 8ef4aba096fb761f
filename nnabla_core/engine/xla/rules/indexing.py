"""Functions that read or write elements by index or by mask. Indices arrive as floats.

A compiled program cannot raise. So an index that nnabla would refuse gives NaN.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.shapes import with_rank
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule, pointwise, rule
from nnabla_core.engine.xla.value import Value


def indices(value: Value) -> jax.Array:
    """The value as an array of integers."""
    return value.array.astype(jnp.int32)


def _from_the_start(index: jax.Array, length: int) -> jax.Array:
    """A negative index counts from the end."""
    return jnp.where(index < 0, index + length, index)


def _take(x: jax.Array, index: jax.Array, axis: int) -> jax.Array:
    """Slices along an axis, or NaN where the index is negative or too large."""
    return jnp.take(x, jnp.where(index < 0, x.shape[axis], index), axis, mode="fill")


@rule("Embed")
def embed(call: Call, index: Value, table: Value) -> Value:
    """Rows of a table."""
    return Value.plain(_take(table.array, indices(index), axis=0))


@array_rule("OneHot")
def one_hot(call: Call, index: jax.Array, shape: Shape) -> jax.Array:
    """`index` is (..., len(shape)). An index that is out of range gives all zeros."""
    rows = index.astype(jnp.int32).reshape(-1, len(shape))
    result = jnp.ones((len(rows), 1))
    for column, length in zip(rows.T, shape):
        along_axis = jax.nn.one_hot(_from_the_start(column, length), length)
        result = (result[:, :, None] * along_axis[:, None, :]).reshape(len(rows), -1)
    return result.reshape(call.shape)


@rule("Gather")
def gather(call: Call, x: Value, index: Value, axis: int, batch_dims: int) -> Value:
    """Slices along an axis. The first `batch_dims` axes of x and of the index go together."""
    take = partial(_take, axis=axis % x.rank - batch_dims)
    for _ in range(batch_dims):
        take = jax.vmap(take)
    return Value.plain(take(x.array, indices(index)))


@rule("GatherNd")
def gather_nd(call: Call, x: Value, index: Value) -> Value:
    """Slices of x. `index[i]` holds their places along axis i."""
    return Value.plain(x.array.at[tuple(indices(index))].get(mode="fill"))


@array_rule("ScatterNd")
def scatter_nd(
    call: Call, data: jax.Array, index: jax.Array, out: Any = None, *, shape: Shape, add: bool
) -> jax.Array:
    """Write or add slices into zeros, or into `out`. Item assignment is made of this."""
    places = index.astype(jnp.int32).reshape(len(index), -1)
    indexed_shape = call.shape[: len(places)]
    slots = jnp.ravel_multi_index(tuple(places), indexed_shape, mode="wrap")
    rows = data.reshape(len(slots), -1)
    zeros = jnp.zeros((math.prod(indexed_shape), rows.shape[1]))
    start = zeros if out is None else out.reshape(zeros.shape)

    result = start.at[slots].add(rows) if add else _write_rows(start, slots, rows)
    lengths = jnp.array(indexed_shape)[:, None]
    result = jnp.where(((places >= -lengths) & (places < lengths)).all(), result, jnp.nan)
    if out is None:
        # Every row gets the gradient of its slot, even one that a later row wrote over.
        return with_gradient_of(result, zeros.at[slots].add(rows)).reshape(call.shape)
    # Here only the first row that names a slot gets its gradient. If the data needs none, as in
    # `y[0] = 1`, nnabla leaves it to the elements that were written over.
    surrogate = start if call.stopped[0] else _write_rows(start, slots[::-1], rows[::-1])
    result = with_gradient_of(result, surrogate).reshape(call.shape)
    call.overwrites.append(Value.plain(result))
    return result


def _write_rows(start: jax.Array, slots: jax.Array, rows: jax.Array) -> jax.Array:
    """Of several rows for one slot the last wins, which XLA's own scatter does not promise."""
    writer = jnp.full(len(start), -1).at[slots].max(jnp.arange(len(slots)))
    return jnp.where(writer[:, None] >= 0, rows[writer], start)


@array_rule("ScatterAdd")
def scatter_add(
    call: Call, x: jax.Array, index: jax.Array, addends: jax.Array, axis: int
) -> jax.Array:
    """Add each addend to the element of x at the same place, but for `index` along the axis."""
    places = list(jnp.indices(index.shape, sparse=True))
    places[axis] = index.astype(jnp.int32)
    used = tuple(slice(length) for length in index.shape)
    result = x.at[tuple(places)].add(addends[used])
    return jnp.where(((index >= 0) & (index < x.shape[axis])).all(), result, jnp.nan)


@rule("BoolFill")
def bool_fill(call: Call, x: Value, mask: Value, value: float) -> Value:
    """x, with `value` where the mask holds. The mask may span only the last axes."""
    mask = with_rank(mask, x.rank)
    return pointwise(lambda x, mask: jnp.where(mask != 0, value, x), [x, mask])


def _rows_where(mask: jax.Array, x: jax.Array, count: int) -> jax.Array:
    """The first `count` rows of x where the mask holds. The mask spans x's leading axes."""
    (chosen,) = jnp.nonzero(mask.ravel(), size=count, fill_value=mask.size)
    return x.reshape(mask.size, -1).at[chosen].get(mode="fill", fill_value=0)


def _spread_rows(mask: jax.Array, rows: jax.Array, elsewhere: jax.Array) -> jax.Array:
    """Put the rows, in order, where the mask holds. The mask spans `elsewhere`'s leading axes."""
    flat = mask.ravel()
    spread = jnp.take(rows.reshape(len(rows), -1), jnp.cumsum(flat) - 1, axis=0, mode="clip")
    result = jnp.where(flat[:, None], spread, elsewhere.reshape(spread.shape))
    return result.reshape(elsewhere.shape)


@array_rule("BoolGather")
def bool_gather(call: Call, x: jax.Array, mask: jax.Array) -> jax.Array:
    """The rows that the mask picks. nnabla fixed their number when the graph was built."""
    return _rows_where(mask != 0, x, call.shape[0]).reshape(call.shape)


@array_rule("BoolScatter")
def bool_scatter(call: Call, rows: jax.Array, mask: jax.Array, out: Any = None) -> jax.Array:
    """Put rows where the mask holds, among zeros or into `out`."""
    if out is None:
        return _spread_rows(mask != 0, rows, jnp.zeros(call.shape))
    result = _spread_rows(mask != 0, rows, out)
    call.overwrite(out, result)
    return result


@array_rule("PackPaddedSequence")
def pack_sequences(
    call: Call, padded: jax.Array, lengths: jax.Array, batch_first: bool
) -> list[jax.Array]:
    """The steps of sequences without their padding, and how many sequences reach each step."""
    padded = padded.swapaxes(0, 1) if batch_first else padded
    batch_sizes = (jnp.arange(len(padded))[:, None] < lengths).sum(1)
    present = jnp.arange(len(lengths)) < batch_sizes[:, None]
    return [_rows_where(present, padded, call.shape[0]).reshape(call.shape), batch_sizes]


@array_rule("PadPackedSequence")
def pad_sequences(
    call: Call,
    packed: jax.Array,
    batch_sizes: jax.Array,
    batch_first: bool,
    padding_value: float,
    total_length: int,
) -> list[jax.Array]:
    """The inverse of packing: the padded sequences, and their lengths."""
    (count,) = call.shapes[1]
    steps = max(total_length, len(batch_sizes))
    present = jnp.arange(count) < jnp.pad(batch_sizes, (0, steps - len(batch_sizes)))[:, None]
    padded = _spread_rows(present, packed, jnp.zeros((steps, count, *packed.shape[1:])))
    return [padded.swapaxes(0, 1) if batch_first else padded, present.sum(0)]
