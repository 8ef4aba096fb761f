"""The frozen autoencoders of latent diffusion (Rombach et al. 2022), with KL or VQ codes."""

from __future__ import annotations

from typing import Annotated, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.parameter import get_parameter_or_create
from pydantic import Field

from diffusion.autoencoders.autoencoder import Autoencoder
from diffusion.networks.layers import attention, conv
from nnabla_core import UserError
from nnabla_core.config import Count, Natural, Positive, VariantConfig

_NORM_EPS = 1e-6


class Vae(Autoencoder):
    """A pretrained AutoencoderKL or VQModel of diffusers. A code is the mean of the posterior."""

    is_frozen = True

    class Config(VariantConfig):
        """Where the autoencoder comes from. Its files decide the other keys."""

        pretrained: str = "stabilityai/sd-vae-ft-ema"
        """A Hugging Face name or a folder: the autoencoder, or a pipeline that has one."""
        image_channels: Count = 3
        """Channels of an image."""
        widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (128, 256, 512, 512)
        """Feature maps at each level; a level is half the size of the one before."""
        blocks: Count = 2
        """Residual blocks at each level of the encoder. The decoder has one more."""
        groups: Count = 32
        """Groups of the group norm."""
        middle_attention: bool = True
        """Self-attention at the smallest level."""
        channels: Count = 4
        """Channels that the encoder gives and the decoder takes."""
        mixes: tuple[bool, bool] = (True, True)
        """Whether a 1 x 1 convolution follows the encoder, and whether one precedes the decoder."""
        codebook: Natural = 0
        """VQ: the vectors to which a code is rounded before it is decoded. 0 is KL."""
        codebook_channels: Optional[Count] = None
        """VQ: channels of a code, if not `channels`."""
        scale: Positive = 0.18215
        """A code is multiplied by this, for a spread of about 1."""
        shift: float = 0.0
        """This is subtracted from a code first."""

        @property
        def cell(self) -> int:
            """The pixels along a side of one place in a code."""
            return int(2 ** (len(self.widths) - 1))

    config: Config

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        if len(shape) == 1:
            raise UserError("latent is for images, but data.points is set.")
        if any(side % config.cell for side in shape[1:]):
            raise UserError(
                f"data.size is {list(shape[1:])}; latent=vae needs multiples of {config.cell}."
            )

    @property
    def code_shape(self) -> tuple[int, ...]:
        """A code is a small image."""
        config = self.config
        sides = (side // config.cell for side in self.shape[1:])
        return (config.codebook_channels or config.channels, *sides)

    def encode(self, images: nn.Variable) -> nn.Variable:
        """(B, C, H, W) -> (B, *code_shape)"""
        config = self.config
        moments = 1 if config.codebook else 2  # KL gives a log-variance after the mean
        with nn.parameter_scope("encoder"):
            h = conv(images, config.widths[0], "first")
            for level, width in enumerate(config.widths):
                for index in range(config.blocks):
                    h = self._residual(h, width, f"down{level}/block{index}")
                if level < len(config.widths) - 1:
                    h = conv(F.pad(h, (0, 1, 0, 1)), width, f"down{level}/resize", stride=2, pad=0)
            h = F.swish(self._norm(self._middle(h), "last_norm"))
            h = conv(h, moments * config.channels, "last")
        channels = self.code_shape[0]
        if config.mixes[0]:
            h = conv(h, moments * channels, "quant_conv", kernel=1, pad=0)
        return (h[:, :channels] - config.shift) * config.scale

    def decode(self, codes: nn.Variable) -> nn.Variable:
        """(B, *code_shape) -> (B, C, H, W)"""
        config = self.config
        h = codes / config.scale + config.shift
        if config.codebook:
            h = self._rounded(h)
        if config.mixes[1]:
            h = conv(h, config.channels, "post_quant_conv", kernel=1, pad=0)
        with nn.parameter_scope("decoder"):
            h = self._middle(conv(h, config.widths[-1], "first"))
            for stage, width in enumerate(config.widths[::-1]):
                for index in range(config.blocks + 1):
                    h = self._residual(h, width, f"up{stage}/block{index}")
                if stage < len(config.widths) - 1:
                    h = conv(F.unpooling(h, (2, 2)), width, f"up{stage}/resize")
            return conv(F.swish(self._norm(h, "last_norm")), self.shape[0], "last")

    def loss(self, images: nn.Variable) -> nn.Variable:
        """It is frozen, so this is never called."""
        raise NotImplementedError

    def _rounded(self, codes: nn.Variable) -> nn.Variable:
        """The nearest vector of the codebook at each place: that with the most z·e - |e|²/2."""
        shape = (self.config.codebook, codes.shape[1])
        vectors = get_parameter_or_create("codebook", shape, need_grad=False)
        bias = -0.5 * F.sum(vectors * vectors, axis=1)
        nearness = F.convolution(codes, F.reshape(vectors, (*shape, 1, 1)), bias)
        nearest = F.max(nearness, axis=1, only_index=True)
        return F.transpose(F.embed(nearest, vectors), (0, 3, 1, 2))

    def _middle(self, x: nn.Variable) -> nn.Variable:
        batch, channels, height, width = x.shape
        h = self._residual(x, channels, "middle/block0")
        if self.config.middle_attention:
            with nn.parameter_scope("middle/attention0"):
                pixels = F.reshape(self._norm(h, "norm"), (batch, channels, height * width))
                mixed = attention(F.transpose(pixels, (0, 2, 1)), channels)
            h = h + F.reshape(F.transpose(mixed, (0, 2, 1)), x.shape)
        return self._residual(h, channels, "middle/block1")

    def _residual(self, x: nn.Variable, width: int, name: str) -> nn.Variable:
        with nn.parameter_scope(name):
            h = conv(F.swish(self._norm(x, "norm1")), width, "conv1")
            h = conv(F.swish(self._norm(h, "norm2")), width, "conv2")
            return h + (x if x.shape[1] == width else conv(x, width, "shortcut", kernel=1, pad=0))

    def _norm(self, x: nn.Variable, name: str) -> nn.Variable:
        return PF.group_normalization(x, self.config.groups, eps=_NORM_EPS, name=name)
