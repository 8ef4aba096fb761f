"""nnabla's own solvers, and what they do to gradients, for arrays that stay on the device.

The formulas follow src/nbla/solver/generic in nnabla 1.39. Each call covers all the parameters.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Callable, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.xla import segments
from nnabla_core.engine.xla.elementwise import has_update_kernel
from nnabla_core.engine.xla.target import CAN_REUSE_ARGUMENTS, cpu_kernels

Arrays = Sequence[Any]
Settings = Mapping[str, Any]
Moved = tuple[Any, ...]

_PROGRAMS_KEPT = 64
_programs: dict[object, Callable[..., Any]] = {}
_OF_THE_KERNEL = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "sqrt": "root",
}


class Tick(NamedTuple):
    """The numbers that change from one update to the next."""

    rate: float
    decay: float
    """The rate of a weight decay that is a part of the update."""
    number: int
    """Of this update of the parameter, from 1."""


class Rule(NamedTuple):
    """One solver."""

    slots: tuple[str, ...]
    """nnabla's names for the arrays that it may keep for a parameter."""
    move: Callable[..., Moved]
    """(settings, scalars, parameter, gradient, *slots) -> (new parameter, *new slots)."""
    scalars: Callable[[Settings, Tick], Sequence[float]] = lambda s, t: [t.rate]


def _momentum(s: Settings, k: Arrays, w: Any, g: Any, m: Any) -> Moved:
    m = s["momentum"] * m + k[0] * g
    return w - m - k[1] * w if "wd" in s else w - m, m


def _nesterov(s: Settings, k: Arrays, w: Any, g: Any, old: Any) -> Moved:
    m = s["momentum"] * old - k[0] * g
    return w - (s["momentum"] * old - (1 + s["momentum"]) * m), m


def _moments(s: Settings, g: Any, m: Any, v: Any) -> Moved:
    return s["beta1"] * m + (1 - s["beta1"]) * g, s["beta2"] * v + (1 - s["beta2"]) * g * g


def _adam(s: Settings, k: Arrays, w: Any, g: Any, m: Any, v: Any, *peak: Any) -> Moved:
    """With a `peak` it is AMSGRAD, with "wd" AdamW, and with "final_lr" AdaBound or AMSBound."""
    m, v = _moments(s, g, m, v)
    peak = tuple(jnp.maximum(each, v) for each in peak)
    root = jax.lax.sqrt(peak[0] if peak else v) + s["eps"]
    step = jnp.clip(k[0] / root, k[2], k[3]) * m if "final_lr" in s else k[0] * m / root
    return w - step - k[1] * w if "wd" in s else w - step, m, v, *peak


def _adamax(s: Settings, k: Arrays, w: Any, g: Any, m: Any, u: Any) -> Moved:
    m = s["beta1"] * m + (1 - s["beta1"]) * g
    u = jnp.maximum(s["beta2"] * u, jnp.abs(g))
    return w - k[0] * m / (u + s["eps"]), m, u


def _adabelief(s: Settings, k: Arrays, w: Any, g: Any, m: Any, v: Any, *peak: Any) -> Moved:
    rate, decay, root_share, offset = k
    m = s["beta1"] * m + (1 - s["beta1"]) * g
    v = s["beta2"] * v + (1 - s["beta2"]) * (g - m) * (g - m)
    peak = tuple(jnp.maximum(each, v) + s["eps"] for each in peak)
    v = v if peak else v + s["eps"]
    root = jax.lax.sqrt(peak[0] if peak else v) * root_share + offset
    return w - w * decay - rate * m / root, m, v, *peak


def _rmsprop(s: Settings, k: Arrays, w: Any, g: Any, v: Any) -> Moved:
    v = v * s["decay"] + g * g * (1 - s["decay"])
    return w - k[0] / (jax.lax.sqrt(v) + s["eps"]) * g, v


def _graves(s: Settings, k: Arrays, w: Any, g: Any, v: Any, m: Any, step: Any) -> Moved:
    v = s["decay"] * v + (1 - s["decay"]) * g * g
    m = s["decay"] * m + (1 - s["decay"]) * g
    step = s["momentum"] * step - k[0] * g / jax.lax.sqrt(v - m * m + s["eps"])
    return w + step, v, m, step


def _adagrad(s: Settings, k: Arrays, w: Any, g: Any, v: Any) -> Moved:
    v = v + g * g
    return w - k[0] * g / (jax.lax.sqrt(v) + s["eps"]), v


def _adadelta(s: Settings, k: Arrays, w: Any, g: Any, v: Any, u: Any) -> Moved:
    v = v * s["decay"] + g * g * (1 - s["decay"])
    delta = jax.lax.sqrt((u + s["eps"]) / (v + s["eps"])) * g
    return w - k[0] * delta, v, u * s["decay"] + delta * delta * (1 - s["decay"])


def _lion(s: Settings, k: Arrays, w: Any, g: Any, m: Any) -> Moved:
    direction = jnp.sign(g + s["beta1"] * (m - g))
    return w - k[0] * (direction + k[1] * w), g + s["beta2"] * (m - g)


def _lars(s: Settings, k: Arrays, w: Any, g: Any, m: Any) -> Moved:
    rate, decay = k
    total = _norm(g) + decay * _norm(w)
    total = jnp.where(total < s["eps"], total + s["eps"], total)
    rate = jnp.where(_norm(w) < s["eps"], rate, rate * s["coefficient"] * _norm(w) / total)
    m = s["momentum"] * m + rate * (g + decay * w)
    return w - m, m


def _lamb(s: Settings, k: Arrays, w: Any, g: Any, m: Any, v: Any) -> Moved:
    rate, decay, first, second = k
    m, v = _moments(s, g, m, v)
    step = m / first / (jnp.sqrt(v / second) + s["eps"]) + decay * w
    trust = jnp.clip(_norm(w), s["gamma_l"], s["gamma_u"]) / _norm(step)
    return w - rate * jnp.where(_norm(step) > s["eps"], trust, 1) * step, m, v


def _norm(x: Any) -> Any:
    return jnp.sqrt((x * x).sum())


def _filled(s: Settings, count: int) -> list[float]:
    """For the two moments, the share of their weight that so many updates have given them."""
    if not s.get("bias_correction", True):
        return [1, 1]
    return [1 - float(s[beta]) ** count for beta in ("beta1", "beta2")]


def _scheduled(s: Settings, t: Tick) -> list[float]:
    """The rate, and a decay that follows the rate's schedule."""
    first_rate = float(s.get("alpha", s.get("lr")))
    return [t.rate, t.decay and t.decay * t.rate / first_rate]


def _of_adam(s: Settings, t: Tick) -> list[float]:
    first, second = _filled(s, t.number)
    return [t.rate * math.sqrt(second) / first, _scheduled(s, t)[1]]


def _of_bounded(s: Settings, t: Tick) -> list[float]:
    final = s["final_lr"] * t.rate / s["alpha"]
    lowest = final * (1 - 1 / (s["gamma"] * t.number + 1))
    is_amsbound = "bias_correction" in s  # nnabla's lacks the brackets round gamma * count
    excess = t.number / s["gamma"] if is_amsbound else 1 / (s["gamma"] * t.number)
    return [*_of_adam(s, t), lowest, final * (1 + excess)]


def _of_adabelief(s: Settings, t: Tick) -> list[float]:
    first, second = _filled(s, t.number)
    decay = t.decay * (1 if s["fixed_decay"] else t.rate) if s["weight_decouple"] else 0
    rectifier = 1.0
    if s["rectify"]:
        beta = float(s["beta2"])
        limit = 2 / (1 - beta) - 1
        power = float(np.float32(beta**t.number))  # the difference below magnifies this rounding
        rho = limit - 2 * t.number * power / (1 - power)
        if rho <= 4:
            return [t.rate, decay, 0, 1]  # plain momentum
        rectifier = math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
    return [t.rate * rectifier / first, decay, 1 / math.sqrt(second), s["eps"]]


RULES = {
    "Sgd": Rule((), lambda s, k, w, g: (w - k[0] * g,)),
    "Momentum": Rule(("m",), _momentum),
    "SgdW": Rule(("m",), _momentum, _scheduled),
    "Nesterov": Rule(("m",), _nesterov),
    "Adam": Rule(("mean", "var"), _adam, _of_adam),
    "AdamW": Rule(("mean", "var"), _adam, _of_adam),
    "AMSGRAD": Rule(("m", "v", "v_hat"), _adam, _of_adam),
    "AdaBound": Rule(("mean", "var"), _adam, _of_bounded),
    "AMSBound": Rule(("m", "v", "v_hat"), _adam, _of_bounded),
    "AdaBelief": Rule(("mean", "var", "s_max"), _adabelief, _of_adabelief),
    "Adamax": Rule(("m", "u"), _adamax, lambda s, t: [t.rate / _filled(s, t.number)[0]]),
    "RMSprop": Rule(("v",), _rmsprop),
    "RMSpropGraves": Rule(("n", "g", "d"), _graves),
    "Adagrad": Rule(("v",), _adagrad),
    "Adadelta": Rule(("e_sqr_grad", "e_sqr_delta"), _adadelta),
    "Lion": Rule(("m",), _lion, lambda s, t: [t.rate, t.decay]),
    "Lars": Rule(("v",), _lars, lambda s, t: [t.rate, t.decay]),
    "Lamb": Rule(("mean", "var"), _lamb, lambda s, t: [t.rate, t.decay, *_filled(s, t.number)]),
}


def updated(
    name: str,
    settings: Settings,
    parameters: Arrays,
    gradients: Arrays,
    slots: Sequence[Arrays],
    ticks: Sequence[Tick],
) -> list[list[Any]]:
    """For each parameter, its new value and then its new slots. The old slots are used up."""
    settings = {key: np.float32(value) for key, value in settings.items()}
    scalars = np.array(list(map(cache(partial(RULES[name].scalars, settings)), ticks)), "f")
    move = partial(RULES[name].move, settings)

    def update(parameters: Arrays, gradients: Arrays, scalars: Any, slots: Any) -> Any:
        groups = [[w, g, *own] for w, g, own in zip(parameters, gradients, slots)]
        by_kernel = _by_kernel(move, scalars, groups) if has_update_kernel() else None
        moved = by_kernel or [move(list(row), *group) for row, group in zip(scalars, groups)]
        # JAX gives the old slots' memory to the first results of their shapes.
        return [own for _, *own in moved], [w for w, *_ in moved]

    key = (name, *settings.items())
    arguments = (parameters, gradients, scalars, slots)
    new_slots, new_parameters = _call(key, update, arguments, 3 if CAN_REUSE_ARGUMENTS else ())
    return [[w, *own] for w, own in zip(new_parameters, new_slots)]


def _by_kernel(move: Callable[..., Moved], scalars: Any, groups: Sequence[Arrays]) -> Any:
    """The results of the CPU's update kernel, or None if the formula needs more than it can do."""
    number = np.float32(0)
    columns = scalars.shape[1]
    formula = jax.make_jaxpr(move)([number] * columns, *[number] * len(groups[0])).jaxpr
    if any(equation.primitive.name not in _OF_THE_KERNEL for equation in formula.eqns):
        return None
    code = [("scalar", i, 0) for i in range(columns)]
    code += [("array", i, 0) for i in range(len(groups[0]))]
    places = {variable: place for place, variable in enumerate(formula.invars)}
    constants: list[float] = []

    def place_of(operand: Any) -> int:
        if not hasattr(operand, "val"):
            return places[operand]
        code.append(("scalar", columns + len(constants), 0))
        constants.append(operand.val)
        return len(code) - 1

    for equation in formula.eqns:
        operands = list(map(place_of, equation.invars))
        code.append((_OF_THE_KERNEL[equation.primitive.name], operands[0], operands[-1]))
        places[equation.outvars[0]] = len(code) - 1
    changed = [0, *range(2, len(groups[0]))]
    results = list(zip(changed, map(place_of, formula.outvars)))
    table = jnp.hstack([scalars, np.tile(np.array(constants, "f"), (len(groups), 1))])
    rows = range(len(groups))
    # A compiled stage still holds the old parameter, to repeat its pass from.
    return cpu_kernels().updates.update(code, results, groups, table, rows, jnp.ones(1), [0])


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
        return x * jnp.where(_norm(x) > limit, limit / _norm(x), 1)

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
