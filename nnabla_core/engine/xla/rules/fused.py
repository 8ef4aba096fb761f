"""The rule for a chain: a convolution or a norm together with the arithmetic that follows it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from nnabla_core.engine.program import Node
from nnabla_core.engine.xla import convolution
from nnabla_core.engine.xla.chains import BATCH_NORMS, Chain, is_batch_norm
from nnabla_core.engine.xla.convolution import Geometry
from nnabla_core.engine.xla.packing import PackedLayer
from nnabla_core.engine.xla.rules.layouts import as_filters
from nnabla_core.engine.xla.rules.normalisation import move_running_statistics
from nnabla_core.engine.xla.rules.table import Call
from nnabla_core.engine.xla.sums import sum_over
from nnabla_core.engine.xla.target import cpu_kernels, on_each_device, on_one_device, stored
from nnabla_core.engine.xla.value import Value, channels_last

_IMAGES = channels_last(4)


class _Terms:
    """gain * activation(x * scale + shift + noise + residual), built up link by link."""

    def __init__(self) -> None:
        self.scale: jax.Array | None = None  # (1 or batch, channels), as is the shift
        self.shift: jax.Array | None = None
        self.arrays: dict[str, jax.Array] = {}
        self.constants: dict[str, Any] = {}

    def multiply(self, factor: jax.Array) -> None:
        self.scale = factor if self.scale is None else self.scale * factor
        self.shift = None if self.shift is None else self.shift * factor

    def add(self, term: jax.Array) -> None:
        self.shift = term if self.shift is None else self.shift + term

    def follow(self, chain: Chain, operands: Sequence[Value]) -> None:
        given = iter(operands)
        for kind, constant in chain.links:
            if kind == "scale":
                self.multiply(_per_channel(next(given)))
            elif kind == "shift":
                self.add(_per_channel(next(given)))
            elif kind in ("noise", "residual"):
                self.arrays[kind] = next(given).stored_as(_IMAGES)
            elif kind == "gain":
                self.constants["gain"] = self.constants.get("gain", 1.0) * constant
            else:
                self.constants.update({"swish": True} if kind == "swish" else {"slope": constant})


def _per_channel(value: Value) -> jax.Array:
    """(1 or batch, channels, 1, 1) without its last two axes."""
    order = value.order if value.position(0) < value.position(1) else _IMAGES
    return value.stored_as(order).reshape(value.shape[:2])


def run_chain(chain: Chain, call: Call, *inputs: Value) -> Value:
    """The chain's result."""
    count = 1 if chain.head is None else len(chain.head.inputs)
    is_convolution = chain.head is not None and chain.head.function == "Convolution"
    run = _run_convolution if is_convolution else _run_pass
    y, passed_on = run(chain, call, inputs[0].stored_as(_IMAGES), inputs[1:count], inputs[count:])
    if chain.passes_on:
        call.overwrites.append(Value(passed_on, _IMAGES))
    return Value(y, _IMAGES)


def _run_convolution(
    chain: Chain, call: Call, x: jax.Array, own: Sequence[Value], operands: Sequence[Value]
) -> Any:
    """y, and x if it is passed on. `own` is the filters and any bias."""
    assert chain.head is not None
    terms = _Terms()
    for bias in own[1:]:
        terms.add(bias.data.reshape(1, -1))
    terms.follow(chain, operands)
    formula = cpu_kernels().channelwise.Formula(**terms.constants)
    residual = terms.arrays.get("residual")
    if isinstance(chain.head, PackedLayer):
        finish = (terms.shift, residual, formula.slope, formula.gain)
        return cpu_kernels().convolutions.convolve(chain.head.layer, x, own[0].data, *finish), None
    w = as_filters(own[0])
    geometry = Geometry.of(
        x.shape[1:3], w.shape[:2], call.shape[2:], chain.head.args, call.precision
    )
    return _convolved(geometry, formula, chain.passes_on, x, w, terms.shift, residual)


def _run_pass(
    chain: Chain, call: Call, x: jax.Array, own: Sequence[Value], operands: Sequence[Value]
) -> Any:
    """y, and x if it is passed on. `own` is the other inputs of the norm, if there is one."""
    norm = chain.head
    terms = _Terms()
    if norm is not None:
        _begin_with_norm(terms, norm, x.shape[3], own)
    terms.follow(chain, operands)
    formula = cpu_kernels().channelwise.Formula(**terms.constants)
    y, moments, passed_on = _activated(
        formula, chain.passes_on, _by_sets(x, terms, is_batch_norm(norm))
    )
    if norm is not None and is_batch_norm(norm):
        statistics = (moments[:, i].reshape(1, -1, 1, 1) for i in range(2))
        running = (value.stopped().array for value in own[-2:])
        moved = move_running_statistics(running, statistics, x.size, norm.args["decay_rate"])
        call.overwrites += map(Value.plain, moved)
    return jax.tree.map(lambda sets: stored(sets.reshape(x.shape)), (y, passed_on))


def _begin_with_norm(terms: _Terms, norm: Node, channels: int, given: Sequence[Value]) -> None:
    """`given` is beta and gamma, as far as the flags keep them, and any running statistics."""
    args = norm.args
    learned = [_per_channel(value) for value in given]
    if norm.function in BATCH_NORMS and not args["batch_stat"]:
        mean, variance = map(jax.lax.stop_gradient, learned[-2:])
        terms.add(-mean)
        terms.multiply(jax.lax.rsqrt(variance + args["eps"]))
    else:
        terms.constants.update(groups=args.get("num_groups", channels), eps=args["eps"])
    has_beta = not args.get("no_bias")
    if not args.get("no_scale"):
        terms.multiply(learned[has_beta])
    if has_beta:
        terms.add(learned[0])


def _by_sets(x: jax.Array, terms: _Terms, over_the_batch: bool) -> Any:
    """The kernel's operands. The batch is one set if nothing tells its examples apart."""
    noise = terms.arrays.get("noise")
    residual = terms.arrays.get("residual")
    are_shared = all(a is None or len(a) == 1 for a in (terms.scale, terms.shift))
    is_one_set = over_the_batch or (
        are_shared and noise is None and "groups" not in terms.constants and on_one_device()
    )
    shape = (1 if is_one_set else len(x), -1, x.shape[3])
    return cpu_kernels().channelwise.Operands(
        stored(x).reshape(shape),  # or the loop that adds its gradients would reshape too
        terms.scale,
        terms.shift,
        None if noise is None else noise.reshape(len(noise), -1),
        None if residual is None else stored(residual).reshape(shape),
    )


def _summed_like(shares: jax.Array, operand: jax.Array | None) -> jax.Array | None:
    """From (sets, chunks, n) to the operand's (1 or sets, n)."""
    if operand is None:
        return None
    return sum_over(shares, (0, 1) if len(operand) == 1 else (1,))[:, 0]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _activated(formula: Any, passes_on: bool, operands: Any) -> Any:
    """y, the moments, which have no gradient, and x if it is passed on."""
    y, moments = on_each_device(partial(cpu_kernels().channelwise.activate, formula), operands)
    return y, moments, operands.x if passes_on else None


def _activated_forward(formula: Any, passes_on: bool, operands: Any) -> Any:
    results = _activated(formula, passes_on, operands)
    return results, (operands, results[1])


def _activated_backward(formula: Any, passes_on: bool, saved: Any, given: Any) -> Any:
    operands, moments = saved
    dy, _, later = given
    differentiate = partial(cpu_kernels().channelwise.differentiate, formula)
    dx, d_scale, d_shift, d_noise, d_residual = on_each_device(
        differentiate, operands, moments, dy, later
    )
    gradients = operands._make(
        [
            dx,
            _summed_like(d_scale, operands.scale),
            _summed_like(d_shift, operands.shift),
            None if operands.noise is None else _summed_like(d_noise[:, None], operands.noise),
            None if operands.residual is None else d_residual,
        ]
    )
    return (gradients,)


_activated.defvjp(_activated_forward, _activated_backward)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _convolved(
    geometry: Geometry, formula: Any, passes_on: bool, x: jax.Array, w: jax.Array, *addends: Any
) -> Any:
    """y, and x if it is passed on. The addends are a bias and a residual, or None."""

    def run(x: jax.Array, w: jax.Array, *addends: Any) -> jax.Array:
        layer = geometry.layer(len(x), *w.shape[2:])
        convolve = cpu_kernels().convolutions.convolve
        return convolve(layer, x, w, *addends, formula.slope, formula.gain)

    return on_each_device(run, x, w, *addends, whole=[1]), x if passes_on else None


def _convolved_forward(geometry: Geometry, formula: Any, passes_on: bool, *arrays: Any) -> Any:
    results = _convolved(geometry, formula, passes_on, *arrays)
    return results, (*arrays, results[0])


def _convolved_backward(
    geometry: Geometry, formula: Any, passes_on: bool, saved: Any, given: Any
) -> Any:
    x, w, bias, residual, y = saved
    dy, later = given
    channelwise = cpu_kernels().channelwise
    is_one_set = (bias is None or len(bias) == 1) and on_one_device()
    slopes = stored(dy).reshape(1 if is_one_set else len(y), -1, y.shape[3])
    if formula == channelwise.Formula():
        shares = on_each_device(channelwise.sums, slopes)
    else:  # y has the sign of the activation's input, and so can stand in for it
        operands = channelwise.Operands(y.reshape(slopes.shape), None, None, None, None)
        differentiate = partial(channelwise.differentiate, formula)
        slopes, _, shares, *_ = on_each_device(differentiate, operands, None, slopes, None)
    dy = stored(slopes.reshape(y.shape))

    def data_gradient(dy: jax.Array, w: jax.Array, later: Any) -> jax.Array:
        layer = geometry.layer(len(dy), *w.shape[2:])
        return cpu_kernels().convolutions.data_gradient(layer, dy, w, later)

    return (
        on_each_device(data_gradient, dy, w, later, whole=[1]),
        convolution.filter_gradient(x, dy, geometry),
        _summed_like(shares, bias),
        None if residual is None else dy,
    )


_convolved.defvjp(_convolved_forward, _convolved_backward)
