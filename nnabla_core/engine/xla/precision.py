"""Mixed precision: convolutions and their activations in 16 bits, and all else in 32."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Node
from nnabla_core.engine.xla.value import Value

GROWTH_INTERVAL = 1000
_SCALE_RANGE = (2.0**-10, 2.0**24)
_IMAGE_CHANNELS = 4

_CONVOLUTIONS = ("Convolution", "Deconvolution", "ConvolutionDataGrad", "DeconvolutionDataGrad")
_OVERFLOW_EASILY = ("Exp", "Log", "Pow2", "PowScalar", "RPowScalar", "RDivScalar", "SquaredError")


def cast_inputs(node: Node, inputs: list[Value], dtype: Any) -> list[Value]:
    """Other functions follow their largest input, and sums and norms always work in float32."""
    if node.function in _CONVOLUTIONS and inputs[1].known is None:
        return [inputs[0].cast(dtype), *inputs[1:]]
    is_dense = node.function == "Affine" and len(node.shapes[0]) == 2
    if is_dense or node.function in _OVERFLOW_EASILY:
        return [value.cast(jnp.float32) for value in inputs]
    if node.function == "Affine":  # on tokens, as in attention
        return [value.cast(inputs[0].data.dtype) for value in inputs]
    return inputs


def cast_result(node: Node, result: Value) -> Value:
    """Images go straight into losses, and are small."""
    is_image = node.function in _CONVOLUTIONS and result.shape[1] <= _IMAGE_CHANNELS
    return result.cast(jnp.float32) if is_image else result


def next_loss_scale(state: jax.Array, finite: jax.Array) -> jax.Array:
    """`state` is (the scale, finite steps since it last changed)."""
    scale, calm = state[0], state[1] + 1
    grows = calm >= GROWTH_INTERVAL
    scale = jnp.clip(scale * jnp.where(finite, 1.0 + grows, 0.5), *_SCALE_RANGE)
    return jnp.stack([scale, jnp.where(finite & ~grows, calm, 0)])
