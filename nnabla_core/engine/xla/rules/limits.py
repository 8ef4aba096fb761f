"""What the rules cannot do, and why. It is known from a node alone, before anything is traced."""

from __future__ import annotations

from typing import Callable, NamedTuple

from nnabla_core.engine.program import Node

_SHAPE_FROM_DATA = "the shape of its result depends on the data"
_HIDDEN_STATE = "it keeps a counter and old weights that are not variables of the graph"
_NOT_ON_CPU = "nnabla cannot run it on a CPU, so there is nothing to check a rule against"

WITHOUT_RULE = {
    "FFT": _NOT_ON_CPU,
    "IFFT": _NOT_ON_CPU,
    "INQAffine": _HIDDEN_STATE,
    "INQConvolution": _HIDDEN_STATE,
    "NonZero": _SHAPE_FROM_DATA,
    "ONNXNonMaxSuppression": _SHAPE_FROM_DATA,
    "SyncBatchNormalization": "it exchanges statistics through nnabla's own communicator",
    "Unique": _SHAPE_FROM_DATA,
    "VATNoise": "its backward pass writes the data of an input",
}


class UnsupportedCase(NamedTuple):
    """A use of some functions that their rules cannot honour."""

    functions: tuple[str, ...]
    case: str
    """A phrase that follows the function's name."""
    applies: Callable[[Node], bool]


def _drops_between_layers(node: Node) -> bool:
    return node.args["training"] and node.args["dropout"] > 0 and node.args["num_layers"] > 1


LIMITS = [
    UnsupportedCase(
        ("RNN", "LSTM", "GRU"),
        "with dropout between layers (nnabla applies it on a GPU and ignores it on a CPU)",
        _drops_between_layers,
    ),
    UnsupportedCase(
        ("Mod2",),
        "with fmod=False (its sign depends on the inputs' type, and XLA sees only float32)",
        lambda node: not node.args["fmod"],
    ),
    UnsupportedCase(
        ("BitShift",),
        "to the left (it wraps at the width of the inputs' type, and XLA sees only float32)",
        lambda node: node.args["direction"] == "LEFT",
    ),
]
