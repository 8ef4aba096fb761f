"""Functions that move or pick elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.table import Call, rule
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.target import stored
from nnabla_core.engine.xla.value import Value, activation_order, common_order, permuted


def indices(value: Value) -> jax.Array:
    return value.array.astype(jnp.int32)


@rule("Reshape")
def reshape(call: Call, x: Value, shape: Shape) -> Value:
    if x.shape == call.shape:
        return x
    if x.rank == 4 and call.shape == (*x.shape[:2], math.prod(x.shape[2:])):
        # Flattening height and width, as attention does, need not move the channels.
        stored = x.stored_as(activation_order(4))
        return Value(stored.reshape(x.shape[0], -1, x.shape[1]), (0, 2, 1))
    if x.order == (0, 2, 1) and len(call.shape) == 4 and call.shape[:2] == x.shape[:2]:
        order = activation_order(4)
        return Value(x.data.reshape(permuted(call.shape, order)), order)
    return Value.plain(x.array.reshape(call.shape))


@rule("Transpose")
def transpose(call: Call, x: Value, axes: Sequence[int]) -> Value:
    axes = [axis % x.rank for axis in axes]
    return Value(x.data, tuple(axes.index(axis) for axis in x.order))


@rule("Broadcast")
def broadcast(call: Call, x: Value, shape: Shape) -> Value:
    order = activation_order(x.rank)
    return Value(expand(x.stored_as(order), permuted(call.shape, order)), order)


@rule("Tile")
def tile(call: Call, x: Value, reps: Sequence[int]) -> Value:
    return Value.plain(jnp.tile(x.array, reps))


@rule("Concatenate")
def concatenate(call: Call, *parts: Value, axis: int) -> Value:
    order = common_order(parts)
    position = order.index(axis % len(order))
    joined = jnp.concatenate([part.stored_as(order) for part in parts], position)
    return Value(stored(joined), order)


@rule("Stack")
def stack(call: Call, *parts: Value, axis: int) -> Value:
    return Value.plain(jnp.stack([part.array for part in parts], axis))


@rule("Split")
def split(call: Call, x: Value, axis: int) -> list[Value]:
    array, axis = x.array, axis % x.rank
    return [Value.plain(lax.index_in_dim(array, i, axis, False)) for i in range(x.shape[axis])]


@rule("Slice")
def slice_(call: Call, x: Value, start: Any, stop: Any, step: Any) -> Value:
    data = x.data
    for axis, (first, stride, count) in enumerate(zip(start, step, call.shape)):
        length, position = x.shape[axis], x.position(axis)
        first = slice(first, None, stride).indices(length)[0]
        if stride < 0:
            data, first, stride = jnp.flip(data, position), length - 1 - first, -stride
        if count != length:
            data = lax.slice_in_dim(data, first, first + (count - 1) * stride + 1, stride, position)
    return x.holding(data)


@rule("Flip")
def flip(call: Call, x: Value, axes: Sequence[int]) -> Value:
    return x.holding(jnp.flip(x.data, [x.position(axis) for axis in axes]))


@rule("Pad")
def pad(call: Call, x: Value, pad_width: Sequence[int], mode: str, constant_value: float) -> Value:
    call.require("mode", mode, "constant", "reflect", "repeat")
    pairs = list(zip(pad_width[::2], pad_width[1::2]))
    widths = permuted([(0, 0)] * (x.rank - len(pairs)) + pairs, x.order)
    if mode == "constant":
        return x.holding(jnp.pad(x.data, widths, constant_values=constant_value))
    return x.holding(jnp.pad(x.data, widths, "edge" if mode == "repeat" else "reflect"))


@rule("Trilu")
def triangle(call: Call, x: Value, k: int, upper: bool) -> Value:
    return Value.plain(jnp.triu(x.array, k) if upper else jnp.tril(x.array, k))


@rule("Embed")
def embed(call: Call, index: Value, table: Value) -> Value:
    return Value.plain(jnp.take(table.array, indices(index), axis=0))


@rule("OneHot")
def one_hot(call: Call, index: Value, shape: Shape) -> Value:
    call.require("len(shape)", len(shape), 1)
    return Value.plain(jax.nn.one_hot(indices(index)[..., 0] % shape[0], shape[0]))


@rule("Gather")
def gather(call: Call, x: Value, index: Value, axis: int, batch_dims: int) -> Value:
    call.require("batch_dims", batch_dims, 0)
    return Value.plain(jnp.take(x.array, indices(index), axis=axis))


@rule("GatherNd")
def gather_nd(call: Call, x: Value, index: Value) -> Value:
    return Value.plain(x.array.at[tuple(indices(index))].get(mode="fill"))
