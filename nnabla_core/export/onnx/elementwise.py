"""ONNX rules for arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import numpy as np

from nnabla_core.export.onnx.builder import RULES, OnnxCall, Rule, Tensor, rule

_SAME_NAME = ("Identity", "Abs", "Exp", "Log", "Erf", "Sin", "Cos", "Tanh", "Sigmoid")
_OPERATORS = {
    **{name: name for name in (*_SAME_NAME, "Floor", "Ceil")},
    "Unlink": "Identity",
    "ReLU": "Relu",
    "LeakyReLU": "LeakyRelu",
    "ELU": "Elu",
    "SoftSign": "Softsign",
    "HardSigmoid": "HardSigmoid",
    "Add2": "Add",
    "BcAdd2": "Add",
    "Sub2": "Sub",
    "Mul2": "Mul",
    "Div2": "Div",
    "Pow2": "Pow",
    "Minimum2": "Min",
    "Maximum2": "Max",
    "AddN": "Sum",
}
_COMPARISONS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "Equal": lambda a, b: a.op("Equal", b),
    "NotEqual": lambda a, b: a.op("Equal", b).op("Not"),
    "Greater": lambda a, b: a.op("Greater", b),
    "GreaterEqual": lambda a, b: a.op("GreaterOrEqual", b),
    "Less": lambda a, b: a.op("Less", b),
    "LessEqual": lambda a, b: a.op("LessOrEqual", b),
}


def _gelu(x: Tensor) -> Tensor:
    """The tanh approximation, which is nnabla's."""
    inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
    return x * 0.5 * (inner.op("Tanh") + 1)


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero. ONNX's Round takes them to the even neighbour."""
    is_half = (x - x.op("Floor")).op("Equal", 0.5)
    return is_half.op("Where", x + x.op("Sign") * 0.5, x.op("Round"))


_FORMULAS: dict[str, Any] = {
    "AddScalar": lambda x, val: x + val,
    "MulScalar": lambda x, val: x * val,
    "PowScalar": lambda x, val: x.op("Pow", val),
    "RSubScalar": lambda x, val: x.graph.op("Sub", val, x),
    "RDivScalar": lambda x, val: x.graph.op("Div", val, x),
    "RPowScalar": lambda x, val: x.graph.op("Pow", val, x),
    "MinimumScalar": lambda x, val: x.op("Min", val),
    "MaximumScalar": lambda x, val: x.op("Max", val),
    "MulN": lambda *factors: functools.reduce(Tensor.__mul__, factors),
    "Sign": lambda x, alpha: x.op("Equal", 0).op("Where", alpha, x.op("Sign")),
    "Round": _round,
    "ReLU6": lambda x: x.op("Clip", 0, 6),
    "HardTanh": lambda x: x.op("Clip", -1, 1),
    "SELU": lambda x, scale, alpha: x.op("Selu", alpha=alpha, gamma=scale),
    "SoftPlus": lambda x, beta: (x * beta).op("Softplus") / beta,
    "LogSigmoid": lambda x: (x * -1).op("Softplus") * -1,
    "Swish": lambda x: x * x.op("Sigmoid"),
    "Mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "GELU": _gelu,
}


@rule(*_OPERATORS)
def operator(call: OnnxCall, *inputs: Tensor, **args: Any) -> Tensor:
    """A function that is one operator with the same arguments."""
    return call.graph.op(_OPERATORS[call.node.function], *inputs, **args)


@rule(*_COMPARISONS, *(f"{name}Scalar" for name in _COMPARISONS))
def comparison(call: OnnxCall, x: Tensor, other: Tensor | None = None, val: float = 0) -> Tensor:
    """1 where the comparison with another tensor, or with `val`, holds."""
    compare = _COMPARISONS[call.node.function.removesuffix("Scalar")]
    return compare(x, val if other is None else other).cast(np.float32)


@rule("Where")
def where(call: OnnxCall, condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """The condition has the leading axes of the other two."""
    padding = [1] * (chosen.rank - condition.rank)
    return condition.reshape([*condition.shape, *padding]).cast(bool).op("Where", chosen, other)


def _formula_rule(formula: Callable[..., Tensor]) -> Rule:
    return lambda call, *inputs, **args: formula(*inputs, **args)


RULES.update({name: _formula_rule(formula) for name, formula in _FORMULAS.items()})
