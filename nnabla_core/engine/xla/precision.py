"""Mixed precision: convolutions and their activations in 16 bits, and all else in 32."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Node, Program
from nnabla_core.engine.xla.target import on_cpu
from nnabla_core.engine.xla.value import Value

HALF_PRECISIONS = ("bfloat16", "float16")
GROWTH_INTERVAL = 1000
_SCALE_RANGE = (2.0**-10, 2.0**24)
_IMAGE_CHANNELS = 4

_CONVOLUTIONS = ("Convolution", "Deconvolution", "ConvolutionDataGrad", "DeconvolutionDataGrad")
_OVERFLOW_EASILY = ("Exp", "Log", "Pow2", "PowScalar", "RPowScalar", "RDivScalar", "SquaredError")


def precision_on_device(precision: str) -> str:
    """`mixed` is bfloat16 on a GPU. On a CPU only products change, to 16-bit integers."""
    return "bfloat16" if precision == "mixed" and not on_cpu() else precision


def head_outputs(program: Program) -> set[int]:
    """The results of the convolutions that no learned convolution follows.

    They go into losses, whatever their number of channels, so they are computed in 32 bits.
    """
    before_a_convolution: set[int] = set()
    heads: set[int] = set()
    for node in reversed(program.nodes):
        is_learned = node.function in _CONVOLUTIONS and node.inputs[1] not in program.constants
        is_followed = not before_a_convolution.isdisjoint(node.outputs)
        if is_learned and not is_followed:
            heads.update(node.outputs)
        if is_learned or is_followed:
            before_a_convolution.update(node.inputs)
    return heads


def cast_inputs(node: Node, inputs: list[Value], dtype: Any) -> list[Value]:
    """A node's inputs in the types that it should work in.

    Other functions follow their largest input, and sums and norms always work in float32.
    """
    if node.function in _CONVOLUTIONS and inputs[1].known is None:
        return [inputs[0].cast(dtype), *inputs[1:]]
    is_dense = node.function == "Affine" and len(node.shapes[0]) == 2
    if is_dense or node.function in _OVERFLOW_EASILY:
        return [value.cast(jnp.float32) for value in inputs]
    if node.function == "Affine":  # on tokens, as in attention
        return [value.cast(inputs[0].data.dtype) for value in inputs]
    return inputs


def cast_result(node: Node, result: Value) -> Value:
    """Widen an image to 32 bits, also one that another network goes on to read. It is small."""
    if node.function not in _CONVOLUTIONS:
        return result
    channels = result.shape[-1 if node.args.get("channel_last") else 1]
    return result.cast(jnp.float32) if channels <= _IMAGE_CHANNELS else result


def next_loss_scale(state: jax.Array, finite: jax.Array) -> jax.Array:
    """The next (loss scale, finite steps since it last changed), from the present pair."""
    finite_steps = state[1] + 1
    grows = finite_steps >= GROWTH_INTERVAL
    factor = jnp.where(finite, jnp.where(grows, 2.0, 1.0), 0.5)
    scale = jnp.clip(state[0] * factor, *_SCALE_RANGE)
    return jnp.stack([scale, jnp.where(finite & ~grows, finite_steps, 0)])
