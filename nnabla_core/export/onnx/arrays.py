"""ONNX rules that move, pick or reduce elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnabla_core.export.onnx.builder import OnnxCall, Tensor, rule
from nnabla_core.export.onnx.free_batch import Length

Ints = Sequence[int]
Lengths = Sequence[Length]

_BEFORE_THE_FIRST = -(2**62)  # as the end of a backward slice
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "repeat": "edge"}


@rule("Constant")
def filled(call: OnnxCall, val: float, shape: Lengths) -> Tensor:
    """One number in any shape."""
    return call.graph.op("Expand", val, call.graph.integers(call.shape))


@rule("Arange")
def arange(call: OnnxCall, start: float, stop: float, step: float) -> Tensor:
    """Evenly spaced numbers."""
    return call.graph.constant(start + step * np.arange(call.node.shapes[0][0]))


@rule("Reshape")
def reshape(call: OnnxCall, x: Tensor, shape: Lengths) -> Tensor:
    """The same numbers in another shape."""
    return x.reshape(call.shape)


@rule("Transpose")
def transpose(call: OnnxCall, x: Tensor, axes: Ints) -> Tensor:
    """The axes in another order."""
    return x.op("Transpose", perm=[axis % x.rank for axis in axes])


@rule("Broadcast")
def broadcast(call: OnnxCall, x: Tensor, shape: Lengths) -> Tensor:
    """Axes of length 1, repeated."""
    return x.op("Expand", call.graph.integers(call.shape))


@rule("Tile")
def tile(call: OnnxCall, x: Tensor, reps: Lengths) -> Tensor:
    """Copies of the whole, side by side."""
    rank = len(call.shape)
    x = x.reshape([*[1] * (rank - x.rank), *x.shape])
    return x.op("Tile", call.graph.integers([*[1] * (rank - len(reps)), *reps]))


@rule("Concatenate")
def concatenate(call: OnnxCall, *parts: Tensor, axis: int) -> Tensor:
    """Parts joined along one of their axes."""
    return call.graph.op("Concat", *parts, axis=axis)


@rule("Stack")
def stack(call: OnnxCall, *parts: Tensor, axis: int) -> Tensor:
    """Parts joined along a new axis."""
    new_axis = call.graph.integers([axis])
    return call.graph.op("Concat", *(part.op("Unsqueeze", new_axis) for part in parts), axis=axis)


@rule("Split")
def split(call: OnnxCall, x: Tensor, axis: int) -> list[Tensor]:
    """Each position of an axis."""
    positions = (call.graph.constant(i, np.int64) for i in range(len(call.node.outputs)))
    return [x.op("Gather", position, axis=axis) for position in positions]


@rule("Slice")
def sliced(call: OnnxCall, x: Tensor, start: Lengths, stop: Lengths, step: Ints) -> Tensor:
    """A range of each axis."""
    ends = []
    for length, first, end, stride in zip(x.shape, start, stop, step):
        # nnabla marks a backward slice that runs to the very start by an end out of range.
        runs_out = stride < 0 and (end == 2**31 - 1 or end == length == first)
        ends.append(_BEFORE_THE_FIRST if runs_out else end)
    return x.op("Slice", *map(call.graph.integers, (start, ends, range(len(start)), step)))


@rule("Flip")
def flip(call: OnnxCall, x: Tensor, axes: Ints) -> Tensor:
    """Axes reversed."""
    backward = [-1] * len(axes)
    ends = [_BEFORE_THE_FIRST] * len(axes)
    return x.op("Slice", *map(call.graph.integers, (backward, ends, axes, backward)))


@rule("Pad")
def pad(call: OnnxCall, x: Tensor, pad_width: Ints, mode: str, constant_value: float) -> Tensor:
    """`pad_width` has (before, after) for each of the last axes."""
    unpadded = [0] * (x.rank - len(pad_width) // 2)
    widths = call.graph.integers([*unpadded, *pad_width[::2], *unpadded, *pad_width[1::2]])
    return x.op("Pad", widths, constant_value, mode=_PAD_MODES[mode])


@rule("Embed")
def embed(call: OnnxCall, index: Tensor, table: Tensor) -> Tensor:
    """Rows of a table."""
    return table.op("Gather", index.cast(np.int64))


@rule("Gather")
def gather(call: OnnxCall, x: Tensor, index: Tensor, axis: int, batch_dims: int) -> Tensor:
    """Positions along an axis."""
    call.require(batch_dims == 0, "with batch_dims")
    return x.op("Gather", index.cast(np.int64), axis=axis)


@rule("OneHot")
def one_hot(call: OnnxCall, index: Tensor, shape: Ints) -> Tensor:
    """1 at each index, which has a last axis of length 1."""
    call.require(len(shape) == 1, "with several axes")
    return index.op("Equal", np.arange(shape[0])).cast(np.float32)


@rule("Sum")
def total(call: OnnxCall, x: Tensor, axes: Ints, keep_dims: bool) -> Tensor:
    """The sum along axes."""
    return x.op("ReduceSum", call.graph.integers(axes), keepdims=int(keep_dims))


@rule("Mean", "Prod")
def reduction(call: OnnxCall, x: Tensor, axes: Ints, keep_dims: bool) -> Tensor:
    """The mean or the product along axes."""
    return x.op(f"Reduce{call.node.function}", axes=list(axes), keepdims=int(keep_dims))


@rule("Max", "Min")
def extreme(
    call: OnnxCall, x: Tensor, axes: Ints, keep_dims: bool, with_index: bool, only_index: bool
) -> list[Tensor]:
    """The largest or smallest along axes, its position, or both."""
    results = [] if only_index else [reduction(call, x, axes, keep_dims)]
    if with_index or only_index:
        call.require(len(axes) == 1, "with an index over several axes")
        index = x.op(f"Arg{call.node.function}", axis=axes[0], keepdims=int(keep_dims))
        results.append(index.cast(np.float32))
    return results


@rule("CumSum")
def cumulative_sum(call: OnnxCall, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """Running sums along an axis."""
    along = call.graph.constant(axis, np.int64)
    return x.op("CumSum", along, exclusive=int(exclusive), reverse=int(reverse))


@rule("Softmax", "LogSoftmax")
def softmax(call: OnnxCall, x: Tensor, axis: int) -> Tensor:
    """Probabilities along an axis, or their logarithms."""
    return x.op(call.node.function, axis=axis)
