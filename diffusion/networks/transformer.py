"""A transformer on patches of an image, after Peebles and Xie (2023)."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
from nnabla.parameter import get_parameter_or_create

from diffusion.networks.layers import (
    TimeEmbeddingConfig,
    attention,
    dense,
    layer_norm,
    time_and_label,
    with_vector,
    words_of,
)
from diffusion.networks.network import NO_CONTEXT, Network
from nnabla_core.conditions import Context
from nnabla_core.config import Count, Decay, Tunable


class Transformer(Network):
    """Each patch is a token. The time and the conditions set the gain and shift of every norm."""

    class Config(TimeEmbeddingConfig):
        """The sizes of the transformer."""

        patch: Count = 4
        """The side of a patch, in pixels."""
        width: Count = 128
        """Channels of a token."""
        layers: Count = 4
        """Blocks of self-attention and an MLP."""
        head_size: Count = 32
        """Channels in an attention head."""
        dropout: Tunable[Decay] = 0.0
        """Dropout in each MLP, during training."""

        def attends(self) -> bool:
            """Each block has cross-attention, when there are tokens."""
            return True

        def problem(self, shape: tuple[int, ...]) -> str | None:
            """A size that does not divide as it must, if there is one."""
            if len(shape) == 1:
                return "model=transformer needs images; for points or codes, use model=dense"
            if any(side % self.patch for side in shape[1:]):
                return f"model.patch is {self.patch}; it must divide data.size, {list(shape[1:])}"
            if self.width % self.head_size:
                return f"model.head_size is {self.head_size}; it must divide model.width"
            return None

    config: Config

    def forward(
        self,
        x: nn.Variable,
        t: nn.Variable,
        label: nn.Variable,
        training: bool,
        context: Context = NO_CONTEXT,
    ) -> nn.Variable:
        """(B, C, H, W) -> (B, outputs, H, W), starting at zero."""
        config = self.config
        embedding = with_vector(time_and_label(t, label, self.labels, config), context)
        words = words_of(context)
        h = dense(_to_patches(x, config.patch), config.width, "first")
        h = h + get_parameter_or_create("position", (1, *h.shape[1:]), I.NormalInitializer(0.5))
        for index in range(config.layers):
            with nn.parameter_scope(f"block{index}/attention"):
                h = h + attention(_modulated(h, embedding), config.head_size)
            if words is not None:
                with nn.parameter_scope(f"block{index}/cross"):
                    h = h + attention(layer_norm(h), config.head_size, words)
            with nn.parameter_scope(f"block{index}/mlp"):
                inner = F.swish(dense(_modulated(h, embedding), 4 * config.width, "in"))
                if training and config.dropout:
                    inner = F.dropout(inner, config.dropout)
                h = h + dense(inner, config.width, "out", zero=True)
            self.expose(h)
        patches = dense(h, self.outputs * config.patch**2, "last", zero=True)
        return _from_patches(patches, config.patch, (x.shape[0], self.outputs, *x.shape[2:]))


def _modulated(tokens: nn.Variable, embedding: nn.Variable) -> nn.Variable:
    batch, _, width = tokens.shape
    gain = 1 + F.reshape(dense(embedding, width, "gain", zero=True), (batch, 1, width))
    shift = F.reshape(dense(embedding, width, "shift"), (batch, 1, width))
    return layer_norm(tokens) * gain + shift


def _to_patches(x: nn.Variable, patch: int) -> nn.Variable:
    """(B, C, H, W) -> (B, patches, C * patch²)"""
    batch, channels, height, width = x.shape
    rows = height // patch
    columns = width // patch
    split = F.reshape(x, (batch, channels, rows, patch, columns, patch))
    grouped = F.transpose(split, (0, 2, 4, 1, 3, 5))
    return F.reshape(grouped, (batch, rows * columns, channels * patch**2))


def _from_patches(patches: nn.Variable, patch: int, shape: tuple[int, ...]) -> nn.Variable:
    """The inverse of `_to_patches`."""
    batch, channels, height, width = shape
    grouped = F.reshape(patches, (batch, height // patch, width // patch, channels, patch, patch))
    return F.reshape(F.transpose(grouped, (0, 3, 1, 4, 2, 5)), shape)
