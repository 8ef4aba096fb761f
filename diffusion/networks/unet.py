"""The U-Net of Ho et al. (2020), the network for images."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from pydantic import Field

from diffusion.networks.dense import Mlp
from diffusion.networks.layers import (
    TimeEmbeddingConfig,
    Words,
    add_label,
    attention,
    conv,
    dense,
    time_embedding,
    with_vector,
    words_of,
)
from diffusion.networks.network import NO_CONTEXT, Network, NetworkConfig
from nnabla_core import aligned, constant
from nnabla_core.conditions import Context
from nnabla_core.config import Count, Decay, Natural, Positive, Tunable


class UNet(Network):
    """A U-Net of residual blocks with self-attention. For points, the MLP takes its place."""

    class Config(TimeEmbeddingConfig):
        """The sizes of the U-Net."""

        widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (16, 32, 64)
        """Feature maps at each level; a level is half the size of the one before."""
        blocks: Count = 1
        """Residual blocks at each level on the way down. The way up has one more."""
        attention: tuple[Natural, ...] = ()
        """The levels that have self-attention, counting from 0 at full size."""
        middle_attention: bool = True
        """Self-attention at the bottom of the U."""
        head_size: Optional[Count] = None
        """Channels in an attention head. By default one head has them all."""
        groups: Optional[Count] = 8
        """Groups of the group norm; null for no normalisation."""
        norm_eps: Positive = 1e-5
        """Added to the variance in the group norm."""
        dropout: Tunable[Decay] = 0.0
        """Dropout in each residual block, during training."""
        down_padding: Literal[0, 1] = 1
        """1 pads all sides before a strided convolution; 0 only the bottom and the right."""

        def image_keys(self) -> list[str]:
            """The keys that are set, and that the MLP lacks."""
            keys = self.model_dump(exclude_defaults=True)
            return [key for key in keys if key not in Mlp.Config.model_fields]

        def attends(self) -> bool:
            """Cross-attention follows each layer of self-attention."""
            return bool(self.attention or self.middle_attention)

        def for_points(self) -> NetworkConfig:
            """An MLP with the same widths."""
            keys = self.model_dump(exclude_defaults=True, exclude={"name"})
            return Mlp.Config(name="mlp", **keys)

        def problem(self, shape: tuple[int, ...]) -> str | None:
            """A size that does not divide as it must, if there is one."""
            if len(shape) == 1:
                return "model=unet needs images; for codes that are vectors, use model=dense"
            widths = self.widths
            last = len(widths) - 1
            if widths[0] % 2 or widths[0] < 4:
                return f"model.widths starts with {widths[0]}; use an even number, 4 or more"
            if any(side % 2**last for side in shape[1:]):
                size = shape[1] if shape[1] == shape[2] else list(shape[1:])
                return (
                    f"data.size is {size}; the {len(widths)} levels of model.widths need a "
                    f"multiple of {2**last}"
                )
            if max(self.attention, default=0) > last:
                return f"model.attention names level {max(self.attention)}; the last is {last}"
            if any(width % (self.groups or 1) for width in widths):
                return (
                    f"model.groups is {self.groups}; it must divide all of model.widths, {widths}"
                )
            attended = [*self.attention, last] if self.middle_attention else self.attention
            if any(widths[level] % (self.head_size or 1) for level in attended):
                return (
                    f"model.head_size is {self.head_size}; it must divide each width with attention"
                )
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
        widths = config.widths
        last = len(widths) - 1
        embedding = with_vector(self._embedding(t, label), context)
        words = words_of(context)

        def block(h: nn.Variable, place: str, index: int, width: int, attend: bool) -> nn.Variable:
            with nn.parameter_scope(f"{place}/block{index}"):
                h = self._residual(h, embedding, width, training)
            if attend:
                with nn.parameter_scope(f"{place}/attention{index}"):
                    h = self._attention(h)
            if attend and words is not None:
                with nn.parameter_scope(f"{place}/cross{index}"):
                    h = self._attention(h, words)
            self.expose(h)
            return h

        h = conv(x, widths[0], "first")
        if self.conditions:
            h = _with_places(h, context.vector)
        skips = [h]
        for level, width in enumerate(widths):
            for index in range(config.blocks):
                h = block(h, f"down{level}", index, width, level in config.attention)
                skips.append(h)
            if level < last:
                h = self._halve(h, f"down{level}/resize")
                skips.append(h)

        h = block(h, "middle", 0, widths[last], config.middle_attention)
        h = block(h, "middle", 1, widths[last], attend=False)

        for stage, level in enumerate(range(last, -1, -1)):
            for index in range(config.blocks + 1):
                h = F.concatenate(h, skips.pop(), axis=1)
                h = block(h, f"up{stage}", index, widths[level], level in config.attention)
            if level > 0:
                h = conv(F.unpooling(h, (2, 2)), widths[level], f"up{stage}/resize")
        return conv(F.swish(self._norm(h, "last_norm")), self.outputs, "last", zero=True)

    def unused_keys(self) -> dict[str, str]:
        """The settings of layers that this U-Net does not have."""
        unused = {}
        if not self.config.attention and not self.config.middle_attention:
            unused["head_size"] = "the U-Net has no attention"
        if self.config.groups is None:
            unused["norm_eps"] = "model.groups is null"
        if len(self.config.widths) == 1:
            unused["down_padding"] = "the U-Net has one level"
        return unused

    def _embedding(self, t: nn.Variable, label: nn.Variable) -> nn.Variable:
        """The time and the label, as each residual block gets them."""
        width = self.config.widths[0]
        h = F.swish(dense(time_embedding(t, width, self.config), 4 * width, "time1"))
        return F.swish(add_label(dense(h, 4 * width, "time2"), label, self.labels))

    def _residual(
        self, x: nn.Variable, embedding: nn.Variable, width: int, training: bool
    ) -> nn.Variable:
        h = conv(F.swish(self._norm(x, "norm1")), width, "conv1")
        h = F.swish(self._norm(h + aligned(dense(embedding, width, "time"), h), "norm2"))
        if training and self.config.dropout:
            h = F.dropout(h, self.config.dropout)
        h = conv(h, width, "conv2", zero=True)
        if x.shape[1] != width:
            x = conv(x, width, "shortcut", kernel=1, pad=0)
        return h + x

    def _attention(self, x: nn.Variable, words: Words | None = None) -> nn.Variable:
        batch, channels, height, width = x.shape
        pixels = F.reshape(self._norm(x, "norm"), (batch, channels, height * width))
        mixed = attention(F.transpose(pixels, (0, 2, 1)), self.config.head_size or channels, words)
        return x + F.reshape(F.transpose(mixed, (0, 2, 1)), x.shape)

    def _norm(self, x: nn.Variable, name: str) -> nn.Variable:
        if self.config.groups is None:
            return x
        return PF.group_normalization(x, self.config.groups, eps=self.config.norm_eps, name=name)

    def _halve(self, x: nn.Variable, name: str) -> nn.Variable:
        if not self.config.down_padding:
            x = F.pad(x, (0, 1, 0, 1))
        return conv(x, x.shape[1], name, stride=2, pad=self.config.down_padding)


def _with_places(h: nn.Variable, vector: nn.Variable | None) -> nn.Variable:
    """Tell each pixel where it is, which a convolution cannot, since a condition may name a place.

    Beside its coordinates it gets waves along both axes, whose phases the conditions' vector sets.
    To move an object is then to shift those phases. All this starts at zero.
    """
    batch, channels, height, width = h.shape
    add = partial(conv, width=channels, kernel=1, pad=0, zero=True)
    coordinates = np.meshgrid(np.linspace(-4, 4, width), np.linspace(-4, 4, height))
    h = h + add(constant([coordinates]), name="place")
    if vector is None:
        return h
    frequencies = np.linspace(1, 2 * np.pi, channels)  # up to two periods across the picture
    for name, shape in (("rows", (height, 1)), ("columns", (1, width))):
        angles = np.outer(frequencies, np.linspace(-1, 1, max(shape))).reshape(1, -1, *shape)
        phases = F.reshape(dense(vector, channels, f"place_{name}/phase"), (batch, channels, 1, 1))
        h = h + add(F.sin(constant(angles) + phases), name=f"place_{name}")
    return h
