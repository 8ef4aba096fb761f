"""Reductions, running totals and softmax: functions along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.moments import along_rows, has_row_kernel
from nnabla_core.engine.xla.rules.table import RULES, Call, Rule, rule
from nnabla_core.engine.xla.sums import mean_over, sum_over
from nnabla_core.engine.xla.value import Value

Reducer = Callable[[jax.Array, list[int]], jax.Array]


def reduced(reducer: Reducer, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    """Reduce x over some axes. `reducer` works on the stored axes, and keeps them."""
    axes = [axis % x.rank for axis in axes]
    positions = [x.position(axis) for axis in axes]
    data = reducer(x.data, positions)
    if keep_dims:
        return x.holding(data)
    left = [axis for axis in x.order if axis not in axes]
    return Value(data.squeeze(positions), tuple(sorted(left).index(axis) for axis in left))


def p_norm(x: jax.Array, axes: list[int], p: float, eps: float = 0.0) -> jax.Array:
    """(eps + the sum of |x|^p)^(1/p), keeping the axes."""
    return (sum_over(jnp.abs(x.astype(jnp.float32)) ** p, axes) + eps) ** (1 / p)


def _reduction(reducer: Reducer) -> Rule:
    return lambda call, x, axes, keep_dims: reduced(reducer, x, axes, keep_dims)


RULES["Sum"] = _reduction(sum_over)
RULES["Mean"] = _reduction(mean_over)
RULES["Prod"] = _reduction(lambda x, axes: x.prod(axes, keepdims=True))
RULES["ReduceSum"] = lambda call, x: reduced(sum_over, x, range(x.rank), False)
RULES["ReduceMean"] = lambda call, x: reduced(mean_over, x, range(x.rank), False)
RULES["GlobalAveragePooling"] = lambda call, x: reduced(mean_over, x, (2, 3), True)


@rule("Norm")
def norm(call: Call, x: Value, p: float, axes: Sequence[int], keep_dims: bool) -> Value:
    """The p-norm over some axes."""
    return reduced(lambda data, positions: p_norm(data, positions, p), x, axes, keep_dims)


@rule("Max", "Min")
def extreme(
    call: Call, x: Value, axes: Sequence[int], keep_dims: bool, with_index: bool, only_index: bool
) -> list[Value]:
    """The maximum or the minimum over some axes, its index, or both."""
    axes = sorted(axis % x.rank for axis in axes)
    rows = jnp.moveaxis(x.array, axes, range(-len(axes), 0))
    rows = rows.reshape(*rows.shape[: -len(axes)], -1)
    find = jnp.argmax if call.function == "Max" else jnp.argmin
    index = find(rows, -1, keepdims=True)
    best = jnp.take_along_axis(rows, index, -1)  # on a tie, the first takes the whole gradient
    values = Value.plain(best.reshape(call.shape))
    indices = Value.plain(index.astype(jnp.float32).reshape(call.shape))
    if only_index:
        return [indices]
    return [values, indices] if with_index else [values]


@rule("CumSum", "CumProd")
def cumulative(call: Call, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Running sums or products. With `exclusive`, each leaves out its own element."""
    is_sum = call.function == "CumSum"
    position = x.position(axis)
    data = x.data
    if exclusive:
        # Move the elements along by one. Subtracting each afterwards would lose small totals.
        margins = [(0, 0, 0)] * x.rank
        margins[position] = (-1, 1, 0) if reverse else (1, -1, 0)
        data = jax.lax.pad(data, jnp.array(0 if is_sum else 1, data.dtype), margins)
    accumulate = jax.lax.cumsum if is_sum else jax.lax.cumprod
    return x.holding(accumulate(data, position, reverse))


@rule("Softmax", "LogSoftmax")
def softmax(call: Call, x: Value, axis: int) -> Value:
    """The softmax along an axis, or its logarithm, in float32."""
    if call.function == "Softmax" and x.position(axis) == x.rank - 1 and has_row_kernel(x.data):
        return x.holding(along_rows(x.data, None))
    function = jax.nn.softmax if call.function == "Softmax" else jax.nn.log_softmax
    return x.holding(function(x.data.astype(jnp.float32), x.position(axis)))
