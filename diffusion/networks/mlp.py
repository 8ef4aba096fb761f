"""A multi-layer perceptron, the network for points."""

from __future__ import annotations

import math
from typing import Annotated

import nnabla as nn
import nnabla.functions as F
from pydantic import Field

from diffusion.networks.layers import TimeEmbeddingConfig, add_label, dense, time_embedding
from diffusion.networks.network import Network
from nnabla_core.config import Count, Decay, Tunable

# A dense layer starts with a third of its input's variance, and swish halves small values.
_GAIN = 3.0
_EMBEDDING_WIDTH = 24


class Mlp(Network):
    """Dense layers, each of which also gets the time and the label. Images are flattened."""

    class Config(TimeEmbeddingConfig):
        """The sizes of the MLP."""

        widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (16, 32, 64)
        """Units in each hidden layer."""
        dropout: Tunable[Decay] = 0.0
        """Dropout after each hidden layer, during training."""

    config: Config

    def forward(
        self, x: nn.Variable, t: nn.Variable, label: nn.Variable, training: bool
    ) -> nn.Variable:
        """The output, which starts at zero."""
        config = self.config
        embedding = add_label(time_embedding(t, _EMBEDDING_WIDTH, config), label, self.labels)
        h = F.reshape(x, (x.shape[0], x.size // x.shape[0]))
        for index, width in enumerate(config.widths):
            h = _GAIN * dense(h, width, f"hidden{index}") + dense(embedding, width, f"at{index}")
            h = F.swish(h)
            if training and config.dropout:
                h = F.dropout(h, config.dropout)
        shape = (self.outputs, *x.shape[2:])
        return F.reshape(dense(h, math.prod(shape), "last", zero=True), (x.shape[0], *shape))
