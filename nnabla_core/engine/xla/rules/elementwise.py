"""Arithmetic, comparisons and activations. Kinks take the same side as in nnabla."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable

import jax
import jax.numpy as jnp
from jax import lax

from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule, pointwise, pointwise_rules, rule
from nnabla_core.engine.xla.value import Value


def _power(x: jax.Array, val: float) -> jax.Array:
    if val == int(val):
        return x ** int(val)
    if val == 0.5:
        return jnp.sqrt(x)
    if val == -0.5:
        return lax.rsqrt(jnp.where(x == -jnp.inf, jnp.inf, x))  # C's pow gives 0 for both
    return x**val


def _straight_through(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """nnabla passes the gradient through its rounding functions unchanged."""
    return lambda x, **args: with_gradient_of(function(x, **args), x)


def sign(x: jax.Array, alpha: float) -> jax.Array:
    """1 or -1, and alpha at zero."""
    return jnp.where(x > 0, 1.0, jnp.where(x < 0, -1.0, alpha))


def _elu(x: jax.Array, alpha: float) -> jax.Array:
    return jnp.where(x >= 0, x, alpha * jnp.expm1(jnp.minimum(x, 0)))


def _selu(x: jax.Array, scale: float, alpha: float) -> jax.Array:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(jnp.where(x > 0, 0, x)))


def _prelu(x: jax.Array, slope: jax.Array) -> jax.Array:
    negative = jnp.where(x >= 0, 0, x)  # or an infinite x puts NaN in the slope's gradient
    return jnp.where(x >= 0, x, slope * negative)


def _sinc(x: jax.Array) -> jax.Array:
    nonzero = jnp.where(x == 0, 1, x)  # or the branch not taken puts NaN in the gradient
    return jnp.where(x == 0, 1, jnp.sin(nonzero) / nonzero)


def _hard_sigmoid(x: jax.Array) -> jax.Array:
    return jnp.where(x > 2.5, 1, jnp.where(x < -2.5, 0, 0.2 * x + 0.5))


def _with_scalar(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    return lambda x, val: function(x, val)


_COMPARISONS: dict[str, Any] = {
    "Equal": jnp.equal,
    "NotEqual": jnp.not_equal,
    "Greater": jnp.greater,
    "GreaterEqual": jnp.greater_equal,
    "Less": jnp.less,
    "LessEqual": jnp.less_equal,
    "LogicalAnd": jnp.logical_and,
    "LogicalOr": jnp.logical_or,
    "LogicalXor": jnp.logical_xor,
}
pointwise_rules(_COMPARISONS)
pointwise_rules({f"{name}Scalar": _with_scalar(f) for name, f in _COMPARISONS.items()})
pointwise_rules(
    {
        "Identity": lambda x: x,
        "Add2": operator.add,
        "BcAdd2": operator.add,
        "Sub2": operator.sub,
        "Mul2": operator.mul,
        "Div2": operator.truediv,
        "Pow2": operator.pow,
        "AddN": lambda *xs: functools.reduce(operator.add, xs),
        "MulN": lambda *xs: functools.reduce(operator.mul, xs),
        "AddScalar": lambda x, val: x + val,
        "MulScalar": lambda x, val: x * val,
        "PowScalar": _power,
        "RSubScalar": lambda x, val: val - x,
        "RDivScalar": lambda x, val: val / x,
        "RPowScalar": lambda x, val: val**x,
        "Minimum2": lambda a, b: jnp.where(a < b, a, b),
        "Maximum2": lambda a, b: jnp.where(a > b, a, b),
        "MinimumScalar": lambda x, val: jnp.where(x < val, x, val),
        "MaximumScalar": lambda x, val: jnp.where(x > val, x, val),
        "LogicalNot": jnp.logical_not,
        "IsNaN": jnp.isnan,
        "IsInf": jnp.isinf,
        "ResetNaN": lambda x, val: jnp.where(jnp.isnan(x), val, x),
        "ResetInf": lambda x, val: jnp.where(jnp.isinf(x), val, x),
        "Abs": lambda x: jnp.where(x < 0, -x, x),
        "Exp": jnp.exp,
        "Log": jnp.log,
        "Erf": lax.erf,
        "Sin": jnp.sin,
        "Sinc": _sinc,
        "Cos": jnp.cos,
        "Tan": jnp.tan,
        "Sinh": jnp.sinh,
        "Cosh": jnp.cosh,
        "ASin": jnp.arcsin,
        "ACos": jnp.arccos,
        "ATan": jnp.arctan,
        "ATan2": jnp.arctan2,
        "ASinh": jnp.arcsinh,
        "ACosh": jnp.arccosh,
        "ATanh": jnp.arctanh,
        "Sign": _straight_through(sign),
        "Round": _straight_through(lax.round),
        "Floor": _straight_through(jnp.floor),
        "Ceil": _straight_through(jnp.ceil),
        "Sigmoid": jax.nn.sigmoid,
        "LogSigmoid": jax.nn.log_sigmoid,
        "Tanh": jnp.tanh,
        "TanhShrink": lambda x: x - jnp.tanh(x),
        "Swish": lambda x: x * jax.nn.sigmoid(x),
        "Mish": lambda x: x * jnp.tanh(jax.nn.softplus(x)),
        "GELU": lambda x: jax.nn.gelu(x, approximate=True),
        "ReLU": lambda x: jnp.where(x <= 0, 0, x),
        "ReLU6": jax.nn.relu6,
        "LeakyReLU": lambda x, alpha: jnp.where(x > 0, x, alpha * x),
        "ELU": _elu,
        "SELU": _selu,
        "SoftPlus": lambda x, beta: jax.nn.softplus(beta * x) / beta,
        "SoftSign": jax.nn.soft_sign,
        "HardSigmoid": _hard_sigmoid,
        "HardTanh": jax.nn.hard_tanh,
    }
)


@rule("Where")
def where(call: Call, condition: Value, if_true: Value, if_false: Value) -> Value:
    """A choice between two arrays. The condition may span only their leading axes."""
    leading = condition.array.reshape(condition.shape + (1,) * (if_true.rank - condition.rank))
    mask = condition if condition.rank == if_true.rank else Value.plain(leading)
    return pointwise(lambda a, b, mask: jnp.where(mask != 0, a, b), [if_true, if_false, mask])


@rule("PReLU")
def prelu(call: Call, x: Value, slope: Value, base_axis: int) -> Value:
    """A leaky ReLU with a learned slope, shared or one for each channel."""
    shape = [1] * x.rank
    shape[base_axis] = slope.data.size
    return pointwise(_prelu, [x, Value.plain(slope.array.reshape(shape))])


@array_rule("CReLU")
def concatenated_relu(call: Call, x: jax.Array, axis: int) -> jax.Array:
    """relu(x) and relu(-x), joined along an axis."""
    return jnp.concatenate([jnp.where(x > 0, x, 0), jnp.where(x > 0, 0, -x)], axis)


@array_rule("CELU")
def concatenated_elu(call: Call, x: jax.Array, alpha: float, axis: int) -> jax.Array:
    """elu(x) and elu(-x), joined along an axis."""
    return jnp.concatenate([_elu(x, alpha), _elu(-x, alpha)], axis)


@array_rule("Mod2")
def remainder(call: Call, x: jax.Array, divisor: jax.Array, fmod: bool) -> jax.Array:
    """The remainder with the sign of x."""
    return jnp.fmod(x, divisor)


@array_rule("BitShift")
def shift_right(call: Call, x: jax.Array, bits: jax.Array, direction: str) -> jax.Array:
    """Whole numbers without their lowest bits."""
    return jnp.floor(jnp.ldexp(x, -jnp.minimum(bits, 64).astype(jnp.int32)))
