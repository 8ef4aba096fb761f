"""The functions that nn.grad adds, all derived from the rules that they differentiate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.table import RULES, Call, rule
from nnabla_core.engine.xla.value import (
    Order,
    Value,
    activation_order,
    permuted,
    plain_order,
    state_order,
)

_LINEAR_IN_DATA = (
    "Affine",
    "AveragePooling",
    "Concatenate",
    "Convolution",
    "Deconvolution",
    "GlobalAveragePooling",
    "Interpolate",
    "MaxPoolingBackward",
    "Pad",
    "Slice",
    "SumPooling",
    "Transpose",
    "Unpooling",
)
_LINEAR_IN_FILTER = ("Affine", "Convolution", "Deconvolution", "Embed")


def _pull_back(function: Callable[..., Value], at: Sequence[Value], dy: Value) -> list[Value]:
    """The gradients of the function's inputs, at these values, given that of its output."""
    orders = []

    def on_arrays(*arrays: jax.Array) -> jax.Array:
        y = function(*(value.holding(array) for value, array in zip(at, arrays)))
        orders.append(y.order)
        return y.data

    y, backward = jax.vjp(on_arrays, *(value.data for value in at))
    gradients = backward(dy.stored_as(orders[0]).astype(y.dtype))
    return [value.holding(gradient) for value, gradient in zip(at, gradients)]


def _forward(call: Call, suffix: str, dy: Value, args: dict[str, Any]) -> Callable[..., Value]:
    """The function whose gradient this call is. It changes no state."""
    name = call.function.removesuffix(suffix)
    inner = replace(call, function=name, shapes=(dy.shape,), overwrites=[])

    def forward(*inputs: Value) -> Value:
        result = RULES[name](inner, *inputs, **args)
        return result[0] if isinstance(result, list) else result

    return forward


def _zeros(shape: Shape, order: Order, like: Value) -> Value:
    return Value(jnp.zeros(permuted(shape, order), like.data.dtype), order)


@rule("GradEndFunction")
def seed_of_the_gradient(call: Call, y: Value) -> Value:
    """The gradient of y by itself."""
    return y.holding(jnp.ones_like(y.data))


@rule(*(f"{name}DataGrad" for name in _LINEAR_IN_DATA))
def data_gradient(call: Call, dy: Value, *weights: Value, **args: Any) -> list[Value]:
    """The transpose of a function that is linear in its data, and so has one slope everywhere."""
    forward = _forward(call, "DataGrad", dy, args)
    order = plain_order if args.get("channel_last") else activation_order
    anywhere = [_zeros(shape, order(len(shape)), dy) for shape in call.shapes]
    return _pull_back(lambda *xs: forward(*xs, *weights), anywhere, dy)


@rule(*(f"{name}FilterGrad" for name in _LINEAR_IN_FILTER))
def filter_gradient(call: Call, dy: Value, x: Value, **args: Any) -> list[Value]:
    """The transpose of a function that is linear in its weights."""
    forward = _forward(call, "FilterGrad", dy, args)
    anywhere = _zeros(call.shape, state_order(len(call.shape)), dy)
    return _pull_back(lambda w: forward(x, w), [anywhere], dy)


@rule("MaxPoolingBackward", "BatchNormalizationBackward")
def backward(call: Call, dy: Value, *inputs: Value, **args: Any) -> list[Value]:
    """The gradients of the first inputs of a function that is not linear."""
    return _pull_back(_forward(call, "Backward", dy, args), inputs, dy)[: len(call.shapes)]


@rule("FusedBatchNormalizationBackward")
def fused_batch_norm_backward(call: Call, dy: Value, *inputs: Value, **args: Any) -> list[Value]:
    """The gradients of x, beta, gamma and any residual. nnabla also passes the output, sixth."""
    forward = _forward(call, "Backward", dy, args)
    gradients = _pull_back(forward, [*inputs[:5], *inputs[6:]], dy)
    return [*gradients[:3], *gradients[5:]]
