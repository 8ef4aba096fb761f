"""Which inputs an nnabla function changes during its forward pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_ALWAYS = {
    "Assign": (0,),
    "BinaryConnectAffine": (2,),  # the signs of the weights
    "BinaryConnectConvolution": (2,),
    "BinaryWeightAffine": (2, 3),  # the signs, and their scales
    "BinaryWeightConvolution": (2, 3),
    "INQAffine": (1, 2),  # the weights, and which of them are fixed
    "INQConvolution": (1, 2),
    "MinMaxQuantize": (1, 2),  # the range
    "QuantizeLinear": (2,),  # the zero point, which it rounds
}
_WITH_RUNNING_STATISTICS = ("FusedBatchNormalization", "SyncBatchNormalization")


def overwritten_inputs(function: str, args: Mapping[str, Any], input_count: int) -> tuple[int, ...]:
    """The positions of the inputs that this function changes in place."""
    if function == "BatchNormalization" and args["batch_stat"]:
        return (input_count - 2, input_count - 1)
    if function in _WITH_RUNNING_STATISTICS and args["batch_stat"]:
        return (3, 4)
    if function == "FusedConvolution" and args["batch_stat"] and input_count >= 6:
        return (4, 5)
    if function == "SpectralNorm" and not args["test"]:
        return (1,)
    if function == "MeanSubtraction" and args["update_running_mean"]:
        return (1, 2)
    if function in ("ScatterNd", "BoolScatter") and input_count == 3:
        return (2,)
    return _ALWAYS.get(function, ())
