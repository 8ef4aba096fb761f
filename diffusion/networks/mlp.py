"""The network for points."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from diffusion.networks.architecture import Architecture
from diffusion.networks.layers import add_label, dense, time_waves

# A dense layer starts with a third of its input's variance, and swish halves small values.
_GAIN = 3.0
_EMBEDDING = 24


def embed(t: nn.Variable, label: nn.Variable, labels: int, design: Architecture) -> nn.Variable:
    """What each hidden layer is told."""
    return add_label(time_waves(t, _EMBEDDING, design), label, labels)


def body(
    x: nn.Variable, embedding: nn.Variable, outputs: int, design: Architecture, dropout: float
) -> nn.Variable:
    """(B, D) -> (B, outputs), starting at zero."""
    h = x
    for index, width in enumerate(design.widths):
        h = F.swish(
            _GAIN * dense(h, width, f"hidden{index}") + dense(embedding, width, f"at{index}")
        )
        h = F.dropout(h, dropout) if dropout else h
    return dense(h, outputs, "last", zero=True)
