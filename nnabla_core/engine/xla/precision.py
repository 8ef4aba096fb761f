"""Mixed precision: hidden layers and their activations in 16 bits, and all else in 32."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Node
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


class Rounding:
    """Which of a graph's convolutions and products have 16 bits.

    A layer is a learned convolution, or a dense layer on tokens. Hidden layers have 16 bits.
    What no layer follows is part of a result or of a loss, and keeps 32.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        weights: Collection[int],
        constants: Collection[int],
        precision: str,
        has_loss: bool,
    ) -> None:
        self._precision = precision
        self._layer_types: dict[tuple[int, ...], Any] = {}
        self._exact: set[tuple[int, ...]] = set()
        if precision not in HALF_PRECISIONS:
            return
        matrices = {node.outputs[0] for node in nodes if _gives_a_matrix_of(weights, node)}
        before_a_layer: set[int] = set()
        for node in reversed(nodes):
            is_layer = _is_layer(node, weights, matrices, constants)
            is_followed = not before_a_layer.isdisjoint(node.outputs)
            if is_layer:
                self._layer_types[node.outputs] = precision if is_followed else "float32"
            elif node.function == "BatchMatmul" and has_loss and not is_followed:
                self._exact.add(node.outputs)  # such as a covariance, and its inverse
            if is_layer or is_followed:
                before_a_layer.update(node.inputs)

    def prepared(self, node: Node, inputs: list[Value]) -> tuple[list[Value], str]:
        """A node's inputs, and the precision for its rule. Weights follow their activations."""
        if node.outputs in self._exact:
            return [value.cast(jnp.float32) for value in inputs], "float32"
        if node.outputs in self._layer_types:
            inputs = [inputs[0].cast(jnp.dtype(self._layer_types[node.outputs])), *inputs[1:]]
        return inputs, self._precision


def _gives_a_matrix_of(weights: Collection[int], node: Node) -> bool:
    is_reshaped = node.function == "Reshape" and node.inputs[0] in weights
    return is_reshaped and math.prod(node.shapes[0][:-2]) == 1


def _is_layer(
    node: Node, weights: Collection[int], matrices: Collection[int], constants: Collection[int]
) -> bool:
    if node.function == "BatchMatmul":
        return node.inputs[1] in matrices
    if node.function == "Affine":
        return len(node.shapes[0]) > 2 and node.inputs[1] in weights
    return node.function in _CONVOLUTIONS and node.inputs[1] not in constants


def cast_inputs(node: Node, inputs: list[Value], dtype: Any) -> list[Value]:
    """A node's inputs in the types that it should work in.

    Other functions follow their largest input, and sums and norms always work in float32.
    """
    is_dense = node.function == "Affine" and len(node.shapes[0]) == 2
    if is_dense or node.function in _OVERFLOW_EASILY:
        return [value.cast(jnp.float32) for value in inputs]
    if node.function == "Affine":
        return [value.cast(inputs[0].data.dtype) for value in inputs]
    if node.function == "BatchMatmul" and any(value.data.dtype == dtype for value in inputs):
        return [value.cast(dtype) for value in inputs]  # as attention's softmax, by its values
    return inputs


def cast_result(node: Node, result: Value) -> Value:
    """Widen an image to 32 bits, also one that another network goes on to read. It is small."""
    is_from_tokens = node.function == "Reshape" and result.rank == 4
    if node.function not in _CONVOLUTIONS and not is_from_tokens:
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
