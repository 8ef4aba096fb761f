"""The functions that nn.grad adds, all derived from the rules that they differentiate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.table import RULES, Call, rule
from nnabla_core.engine.xla.value import Order, Value, activation_order, permuted, state_order

_LINEAR_IN_DATA = (
    "Affine",
    "AveragePooling",
    "Concatenate",
    "Convolution",
    "Deconvolution",
    "GlobalAveragePooling",
    "Interpolate",
    "Pad",
    "Slice",
    "SumPooling",
    "Transpose",
    "Unpooling",
)
_LINEAR_IN_FILTER = ("Affine", "Convolution", "Deconvolution", "Embed")


def _pull_back(function: Callable[..., Value], at: Sequence[Value], dy: Value) -> list[Value]:
    orders = []

    def on_arrays(*arrays: jax.Array) -> jax.Array:
        y = function(*(value.holding(array) for value, array in zip(at, arrays)))
        orders.append(y.order)
        return y.data

    y, backward = jax.vjp(on_arrays, *(value.data for value in at))
    gradients = backward(dy.stored_as(orders[0]).astype(y.dtype))
    return [value.holding(gradient) for value, gradient in zip(at, gradients)]


def _forward(call: Call, suffix: str, dy: Value, args: dict[str, Any]) -> Callable[..., Value]:
    name = call.function.removesuffix(suffix)
    inner = replace(call, function=name, shapes=(dy.shape,), overwrites=[])
    return lambda *inputs: RULES[name](inner, *inputs, **args)


def _zeros(shape: Shape, order: Order, like: Value) -> Value:
    return Value(jnp.zeros(permuted(shape, order), like.data.dtype), order)


@rule("GradEndFunction")
def seed_of_the_gradient(call: Call, y: Value) -> Value:
    return y.holding(jnp.ones_like(y.data))


@rule(*(f"{name}DataGrad" for name in _LINEAR_IN_DATA))
def data_gradient(call: Call, dy: Value, *weights: Value, **args: Any) -> list[Value]:
    forward = _forward(call, "DataGrad", dy, args)
    anywhere = [_zeros(shape, activation_order(len(shape)), dy) for shape in call.shapes]
    return _pull_back(lambda *xs: forward(*xs, *weights), anywhere, dy)


@rule(*(f"{name}FilterGrad" for name in _LINEAR_IN_FILTER))
def filter_gradient(call: Call, dy: Value, x: Value, **args: Any) -> list[Value]:
    forward = _forward(call, "FilterGrad", dy, args)
    anywhere = _zeros(call.shape, state_order(len(call.shape)), dy)
    return _pull_back(lambda w: forward(x, w), [anywhere], dy)


@rule("MaxPoolingBackward", "BatchNormalizationBackward")
def backward(call: Call, dy: Value, *inputs: Value, **args: Any) -> list[Value]:
    return _pull_back(_forward(call, "Backward", dy, args), inputs, dy)[: len(call.shapes)]
