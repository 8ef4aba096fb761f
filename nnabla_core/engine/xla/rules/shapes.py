"""Functions that move elements to places known in advance."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.banded import picked
from nnabla_core.engine.xla.products import joined, unstacked
from nnabla_core.engine.xla.rules.table import Call, Ints, array_rule, rule
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.value import Value, activation_order, common_order, permuted

_NUMPYS_MODES: dict[str, Any] = {"repeat": "edge", "reflect": "reflect"}


@rule("Reshape")
def reshape(call: Call, x: Value, shape: Shape) -> Value:
    """The same elements in another shape."""
    if x.shape == call.shape:
        return x
    if x.rank == 4 and call.shape == (*x.shape[:2], math.prod(x.shape[2:])):
        # Flattening height and width, as attention does, need not move the channels.
        images = x.stored_as(activation_order(4))
        return Value(images.reshape(x.shape[0], -1, x.shape[1]), (0, 2, 1))
    if x.order == (0, 2, 1) and len(call.shape) == 4 and call.shape[:2] == x.shape[:2]:
        order = activation_order(4)
        return Value(x.data.reshape(permuted(call.shape, order)), order)
    return Value.plain(x.array.reshape(call.shape))


def transposed(x: Value, axes: Ints) -> Value:
    """x with its axes renumbered. No data moves."""
    axes = [axis % x.rank for axis in axes]
    known = None if x.known is None else x.known.transpose(axes)
    return replace(x, order=tuple(axes.index(axis) for axis in x.order), known=known)


@rule("Transpose")
def transpose(call: Call, x: Value, axes: Ints) -> Value:
    """Permute the axes."""
    return transposed(x.holding(x.data), axes)


def with_rank(x: Value, rank: int) -> Value:
    """x with as many new axes in front as this rank needs."""
    if x.rank == rank:
        return x
    return Value.plain(x.array.reshape((1,) * (rank - x.rank) + x.shape))


@rule("Broadcast")
def broadcast(call: Call, x: Value, shape: Shape) -> Value:
    """Repeat along the axes of length 1, and along new ones in front."""
    x = with_rank(x, len(call.shape))
    order = activation_order(x.rank)
    return Value(expand(x.stored_as(order), permuted(call.shape, order)), order)


@array_rule("BroadcastTo")
def broadcast_to(call: Call, like: jax.Array, x: jax.Array, axis: int) -> jax.Array:
    """x in the shape of `like`. Its axes start at `axis`, or come last if that is negative."""
    first = like.ndim - x.ndim if axis < 0 else axis
    return lax.broadcast_in_dim(x, like.shape, range(first, first + x.ndim))


@array_rule("Meshgrid")
def meshgrid(call: Call, *coordinates: jax.Array, ij_indexing: bool) -> list[jax.Array]:
    """Each vector, repeated over the grid of them all."""
    return jnp.meshgrid(*coordinates, indexing="ij" if ij_indexing else "xy")


@rule("Tile")
def tile(call: Call, x: Value, reps: Ints) -> Value:
    """Repeat the whole array."""
    return Value.plain(jnp.tile(x.array, reps))


@rule("Concatenate")
def concatenate(call: Call, *parts: Value, axis: int) -> Value:
    """Join along an axis."""
    order = common_order(parts)
    position = order.index(axis % len(order))
    return Value(joined([part.stored_as(order) for part in parts], position), order)


@rule("Stack")
def stack(call: Call, *parts: Value, axis: int) -> Value:
    """Join along a new axis."""
    return Value.plain(jnp.stack([part.array for part in parts], axis))


@rule("Split")
def split(call: Call, x: Value, axis: int) -> list[Value]:
    """The inverse of stacking."""
    return [Value.plain(part) for part in unstacked(x.array, axis % x.rank)]


@rule("Slice")
def slice_(call: Call, x: Value, start: Ints, stop: Ints, step: Ints) -> Value:
    """A strided slice. Its end follows from the shape of the output."""
    data = x.data
    for axis, (first, stride, count) in enumerate(zip(start, step, call.shape)):
        length = x.shape[axis]
        position = x.position(axis)
        first = slice(first, None, stride).indices(length)[0]
        if stride < 0:
            data = jnp.flip(data, position)
            first = length - 1 - first
            stride = -stride
        if count != length:
            end = max(first, first + (count - 1) * stride + 1)
            data = lax.slice_in_dim(data, first, end, stride, position)
    return x.holding(data)


@rule("Flip")
def flip(call: Call, x: Value, axes: Ints) -> Value:
    """Reverse some axes."""
    return x.holding(jnp.flip(x.data, sorted({x.position(axis) for axis in axes})))


def inside_border(places: jax.Array, length: int, border_mode: str) -> jax.Array:
    """Bring places back onto an axis: mirrored with the edge repeated, or to the nearest end."""
    if border_mode != "reflect":
        return jnp.clip(places, 0, length - 1)
    phase = places % (2 * length)
    return jnp.minimum(phase, 2 * length - 1 - phase)


@rule("Shift")
def shift(call: Call, x: Value, shifts: Ints, border_mode: str) -> Value:
    """Shift along the last axes."""
    data = x.data
    for axis, distance in enumerate(shifts, -len(shifts)):
        if distance != 0:
            length = x.shape[axis]
            sources = inside_border(jnp.arange(length) - distance, length, border_mode)
            data = jnp.take(data, sources, x.position(axis), mode="clip")
    return x.holding(data)


@rule("Pad")
def pad(call: Call, x: Value, pad_width: Ints, mode: str, constant_value: float) -> Value:
    """Pad the last axes. `pad_width` is before, after, before, after and so on."""
    pairs = list(zip(pad_width[::2], pad_width[1::2]))
    widths = permuted([(0, 0)] * (x.rank - len(pairs)) + pairs, x.order)
    if mode == "constant":
        return x.holding(jnp.pad(x.data, widths, constant_values=constant_value))
    data = x.data
    for axis, width in enumerate(widths):
        if any(width):
            places = np.arange(data.shape[axis])
            data = picked(data, np.pad(places, width, _NUMPYS_MODES[mode]), axis)
    return x.holding(data)


@array_rule("Shape")
def shape_of(call: Call, x: jax.Array, start: int, end: int) -> jax.Array:
    """The lengths of some axes. An `end` of 0 means the last."""
    return jnp.array(x.shape[start : end or None])
