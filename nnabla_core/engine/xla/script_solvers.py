"""nnabla's own solvers, and what they do to gradients, for arrays that stay on the device.

The formulas follow src/nbla/solver/generic in nnabla 1.39. Each call covers all the parameters.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Callable, NamedTuple

import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.xla import segments
from nnabla_core.engine.xla.target import CAN_REUSE_ARGUMENTS

Arrays = Sequence[Any]
Settings = Mapping[str, Any]

_PROGRAMS_KEPT = 64
_programs: dict[object, Callable[..., Any]] = {}


class Rule(NamedTuple):
    """One solver."""

    slots: tuple[str, ...]
    """nnabla's names for the arrays that it keeps for a parameter."""
    move: Callable[..., tuple[Any, ...]]
    """(settings, rate, gradient, *slots) -> (what to subtract from the parameter, *new slots)."""
    correction: Callable[[Settings, int], float] = lambda settings, count: 1.0
    """The factor of the rate in the update with this count."""


def _momentum(s: Settings, rate: Any, g: Any, m: Any) -> tuple[Any, ...]:
    m = s["momentum"] * m + rate * g
    return m, m


def _nesterov(s: Settings, rate: Any, g: Any, old: Any) -> tuple[Any, ...]:
    m = s["momentum"] * old - rate * g
    return s["momentum"] * old - (1 + s["momentum"]) * m, m


def _adam(s: Settings, rate: Any, g: Any, m: Any, v: Any) -> tuple[Any, ...]:
    m = s["beta1"] * m + (1 - s["beta1"]) * g
    v = s["beta2"] * v + (1 - s["beta2"]) * g * g
    return rate * m / (jnp.sqrt(v) + s["eps"]), m, v


def _amsgrad(s: Settings, rate: Any, g: Any, m: Any, v: Any, peak: Any) -> tuple[Any, ...]:
    _, m, v = _adam(s, rate, g, m, v)
    peak = jnp.maximum(peak, v)
    return rate * m / (jnp.sqrt(peak) + s["eps"]), m, v, peak


def _adamax(s: Settings, rate: Any, g: Any, m: Any, u: Any) -> tuple[Any, ...]:
    m = s["beta1"] * m + (1 - s["beta1"]) * g
    u = jnp.maximum(s["beta2"] * u, jnp.abs(g))
    return rate * m / (u + s["eps"]), m, u


def _rmsprop(s: Settings, rate: Any, g: Any, v: Any) -> tuple[Any, ...]:
    v = v * s["decay"] + g * g * (1 - s["decay"])
    return rate / (jnp.sqrt(v) + s["eps"]) * g, v


def _adagrad(s: Settings, rate: Any, g: Any, v: Any) -> tuple[Any, ...]:
    v = v + g * g
    return rate * g / (jnp.sqrt(v) + s["eps"]), v


def _adadelta(s: Settings, rate: Any, g: Any, v: Any, u: Any) -> tuple[Any, ...]:
    v = v * s["decay"] + g * g * (1 - s["decay"])
    delta = jnp.sqrt((u + s["eps"]) / (v + s["eps"])) * g
    return rate * delta, v, u * s["decay"] + delta * delta * (1 - s["decay"])


def _first_moment(s: Settings, count: int) -> float:
    return 1 / (1 - float(s["beta1"]) ** count)


def _both_moments(s: Settings, count: int) -> float:
    if not s.get("bias_correction", True):
        return 1.0
    return math.sqrt(1 - float(s["beta2"]) ** count) * _first_moment(s, count)


RULES = {
    "Sgd": Rule((), lambda s, rate, g: (rate * g,)),
    "Momentum": Rule(("m",), _momentum),
    "SgdW": Rule(("m",), _momentum),
    "Nesterov": Rule(("m",), _nesterov),
    "Adam": Rule(("mean", "var"), _adam, _both_moments),
    "AdamW": Rule(("mean", "var"), _adam, _both_moments),
    "AMSGRAD": Rule(("m", "v", "v_hat"), _amsgrad, _both_moments),
    "Adamax": Rule(("m", "u"), _adamax, _first_moment),
    "RMSprop": Rule(("v",), _rmsprop),
    "Adagrad": Rule(("v",), _adagrad),
    "Adadelta": Rule(("e_sqr_grad", "e_sqr_delta"), _adadelta),
}


def updated(
    name: str,
    settings: Settings,
    parameters: Arrays,
    gradients: Arrays,
    slots: Sequence[Arrays],
    counts: Sequence[int],
    rate: float,
    decay: float,
) -> list[list[Any]]:
    """For each parameter, its new value and then its new slots. The old slots are used up.

    `decay` is the share of a parameter that a solver with decoupled weight decay takes off.
    """
    settings = {key: np.float32(value) for key, value in settings.items()}
    correction = cache(partial(RULES[name].correction, settings))
    rates = np.array([rate * correction(count) for count in counts], np.float32)

    def update(parameters: Arrays, gradients: Arrays, rates: Any, decay: Any, slots: Any) -> Any:
        results = []
        for position, (w, g, own) in enumerate(zip(parameters, gradients, slots)):
            step, *new = RULES[name].move(settings, rates[position], g, *own)
            results.append([w - step - decay * w if "wd" in settings else w - step, *new])
        return results

    key = (name, *settings.items())
    arguments = (parameters, gradients, rates, np.float32(decay), slots)
    return _call(key, update, arguments, donated=4 if CAN_REUSE_ARGUMENTS else ())


def added(arrays: Arrays, others: Arrays, factor: float = 1.0) -> list[Any]:
    """Each array plus a multiple of its counterpart."""

    def add(arrays: Arrays, others: Arrays, factor: Any) -> list[Any]:
        return [array + factor * other for array, other in zip(arrays, others)]

    return _call("add", add, (arrays, others, np.float32(factor)))


def scaled(arrays: Arrays, factor: float) -> list[Any]:
    """Each array times a factor."""
    return _call("scale", lambda xs, k: [x * k for x in xs], (arrays, np.float32(factor)))


def clipped(arrays: Arrays, limit: float) -> list[Any]:
    """Each array, shortened to a norm of at most `limit`."""

    def clip(x: Any, limit: Any) -> Any:
        square = (x * x).sum()
        return x * jnp.where(square > limit * limit, limit / jnp.sqrt(square), 1)

    return _call("clip", lambda xs, k: [clip(x, k) for x in xs], (arrays, np.float32(limit)))


def has_inf_and_nan(arrays: Arrays) -> list[bool]:
    """[whether any number is infinite, whether any is NaN]."""

    def look(arrays: Arrays) -> Any:
        return jnp.array([[jnp.isinf(x).any(), jnp.isnan(x).any()] for x in arrays]).any(0)

    return segments.to_host(_call("look", look, (arrays,))).tolist()


def _call(name: object, function: Callable[..., Any], arguments: Any, donated: Any = ()) -> Any:
    """The name and the shapes in the first argument tell one program from another."""
    key = (name, *(array.shape for array in arguments[0]))
    if key not in _programs:
        if len(_programs) == _PROGRAMS_KEPT:
            del _programs[next(iter(_programs))]
        _programs[key] = segments.compile_function(function, arguments, True, donated)
    return _programs[key](*arguments)
