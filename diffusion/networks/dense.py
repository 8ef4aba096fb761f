"""Networks of dense layers: an MLP for points, and a residual one for an autoencoder's codes."""

from __future__ import annotations

import math
from typing import Annotated

import nnabla as nn
import nnabla.functions as F
from pydantic import Field

from diffusion.networks.layers import (
    TimeEmbeddingConfig,
    add_label,
    dense,
    layer_norm,
    time_and_label,
    time_embedding,
    with_vector,
)
from diffusion.networks.network import NO_CONTEXT, Network
from nnabla_core.conditions import Context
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
        self,
        x: nn.Variable,
        t: nn.Variable,
        label: nn.Variable,
        training: bool,
        context: Context = NO_CONTEXT,
    ) -> nn.Variable:
        """The output, which starts at zero."""
        config = self.config
        embedding = add_label(time_embedding(t, _EMBEDDING_WIDTH, config), label, self.labels)
        embedding = with_vector(embedding, context)
        h = F.reshape(x, (x.shape[0], x.size // x.shape[0]))
        for index, width in enumerate(config.widths):
            h = _GAIN * dense(h, width, f"hidden{index}") + dense(embedding, width, f"at{index}")
            h = F.swish(h)
            if training and config.dropout:
                h = F.dropout(h, config.dropout)
            self.expose(h)
        shape = (self.outputs, *x.shape[2:])
        return F.reshape(dense(h, math.prod(shape), "last", zero=True), (x.shape[0], *shape))


class Dense(Network):
    """Residual blocks of two dense layers. Images are flattened."""

    class Config(TimeEmbeddingConfig):
        """The sizes of the dense network."""

        width: Count = 256
        """Units between the blocks. A block has twice as many inside."""
        layers: Count = 4
        """Residual blocks."""
        dropout: Tunable[Decay] = 0.0
        """Dropout in each block, during training."""

    config: Config

    def forward(
        self,
        x: nn.Variable,
        t: nn.Variable,
        label: nn.Variable,
        training: bool,
        context: Context = NO_CONTEXT,
    ) -> nn.Variable:
        """The output, which starts at zero."""
        config = self.config
        batch = x.shape[0]
        embedding = with_vector(time_and_label(t, label, self.labels, config), context)
        h = dense(F.reshape(x, (batch, x.size // batch)), config.width, "first")
        for index in range(config.layers):
            with nn.parameter_scope(f"block{index}"):
                gain = 1 + dense(embedding, config.width, "gain", zero=True)
                inner = layer_norm(h) * gain + dense(embedding, config.width, "shift")
                inner = F.swish(dense(inner, 2 * config.width, "in"))
                if training and config.dropout:
                    inner = F.dropout(inner, config.dropout)
                h = h + dense(inner, config.width, "out", zero=True)
            self.expose(h)
        shape = (self.outputs, *x.shape[2:])
        return F.reshape(dense(h, math.prod(shape), "last", zero=True), (batch, *shape))
