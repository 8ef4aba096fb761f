"""A residual network of dense layers, for the codes of an autoencoder."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from diffusion.networks.layers import TimeEmbeddingConfig, condition, dense, layer_norm
from diffusion.networks.network import Network
from nnabla_core.config import Count, Decay, Tunable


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
        self, x: nn.Variable, t: nn.Variable, label: nn.Variable, training: bool
    ) -> nn.Variable:
        """The output, which starts at zero."""
        config = self.config
        batch = x.shape[0]
        embedding = condition(t, label, self.labels, config)
        h = dense(F.reshape(x, (batch, x.size // batch)), config.width, "first")
        for index in range(config.layers):
            with nn.parameter_scope(f"block{index}"):
                gain = 1 + dense(embedding, config.width, "gain", zero=True)
                inner = layer_norm(h) * gain + dense(embedding, config.width, "shift")
                inner = F.swish(dense(inner, 2 * config.width, "in"))
                if training and config.dropout:
                    inner = F.dropout(inner, config.dropout)
                h = h + dense(inner, config.width, "out", zero=True)
        shape = (self.outputs, *x.shape[2:])
        return F.reshape(dense(h, math.prod(shape), "last", zero=True), (batch, *shape))
