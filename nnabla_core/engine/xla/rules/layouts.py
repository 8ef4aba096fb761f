"""Images in either of nnabla's layouts, handed to code that knows only one."""

from __future__ import annotations

from typing import Callable

import jax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.products import with_reversed_axes
from nnabla_core.engine.xla.rules.shapes import transposed
from nnabla_core.engine.xla.value import Value, channels_last, filter_order, permuted, plain_order


def to_channel_first(x: Value, space: int) -> Value:
    """(..., *space, channels) as (..., channels, *space), for `space` spatial axes."""
    axes = list(range(x.rank))
    axes.insert(-space, axes.pop())
    return transposed(x, axes)


def as_filters(w: Value) -> jax.Array:
    """(out, in, *kernel) stored as (*kernel, in, out). A script's come in other orders."""
    order = filter_order(w.rank)
    if w.order not in (plain_order(w.rank), channels_last(w.rank)) or not w.data.size:
        return w.stored_as(order)
    middle = w.shape[1] if w.order == plain_order(w.rank) else w.data.size // w.shape[0]
    box = w.data.reshape(w.shape[0], middle, -1)
    return with_reversed_axes(box).reshape(permuted(w.shape, order))


def image_shape(shape: Shape, space: int, channel_last: bool) -> Shape:
    """(*space, channels) for one image of an array of this shape."""
    if channel_last:
        return shape[-space - 1 :]
    channels = shape[-space - 1] if len(shape) > space else 1
    return (*shape[-space:], channels)


def on_images(
    function: Callable[[jax.Array], jax.Array],
    x: Value,
    result_shape: Shape,
    space: int,
    channel_last: bool,
) -> Value:
    """Apply a function of (batch, *space, channels) to x, which has any number of batch axes."""
    if channel_last:
        images = x.array.reshape(-1, *image_shape(x.shape, space, channel_last))
        return Value.plain(function(images).reshape(result_shape))
    order = channels_last(space + 2)
    if x.rank == space + 2:
        return Value(function(x.stored_as(order)), order)
    *lengths, channels = image_shape(x.shape, space, channel_last)
    batch = Value.plain(x.array.reshape(-1, channels, *lengths))
    result = Value(function(batch.stored_as(order)), order)
    return Value.plain(result.array.reshape(result_shape))
