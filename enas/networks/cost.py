"""Count the multiply-adds of a network."""

from __future__ import annotations

from typing import Any

import nnabla as nn


def multiply_adds(output: nn.Variable) -> int:
    """The multiply-adds of the convolutions and dense layers behind `output`, for one example."""
    counts = []

    def count(function: Any) -> None:
        kind = function.info.type_name
        if kind in ("Convolution", "Affine"):
            weights = function.inputs[1]
            (result,) = function.outputs
            channels = weights.shape[0] if kind == "Convolution" else result.shape[-1]
            counts.append(result.size // result.shape[0] * (weights.size // channels))

    output.visit(count)
    return sum(counts)
