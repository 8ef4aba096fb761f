"""Principal components as codes, with a small convolutional decoder.

The encoder needs no training, so the codes hold still while the network and the decoder learn.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Annotated

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.parameter import get_parameter_or_create
from pydantic import Field

from diffusion.autoencoders.autoencoder import Autoencoder
from diffusion.networks.layers import conv, dense
from nnabla_core import Scope, UserError
from nnabla_core.config import Count, NonNegative, Tunable, VariantConfig
from nnabla_core.data import random_stream
from nnabla_core.scores import FeatureNetwork, moment_loss, perceptual_distance

_SPARE_COMPONENTS = 16
_POWER_ITERATIONS = 4
_LEAST_SPREAD = 1e-3
_FREE_OVERSHOOT = 1.1
_OVERSHOOT_WEIGHT = 3
_HIDDEN_WIDTH = 256
_BLOCKS = 2
_LEAST_OPACITY = 1e-3


class Pca(Autoencoder):
    """Codes are the images' leading principal components, and a learned decoder sharpens them."""

    class Config(VariantConfig):
        """The size of a code, and the decoder."""

        codes: Count = 64
        """Principal components in a code."""
        widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (96, 96, 48)
        """The decoder's feature maps at each level. Each level doubles the size."""
        noise: Tunable[NonNegative] = 0.3
        """Noise on the codes that train the decoder, so that it suits generated ones too."""
        pixel_weight: Tunable[NonNegative] = 1.0
        """Weight of the decoder's error in the pixels and their differences."""
        moment_weight: NonNegative = 0.0
        """Weight of feature moment matching, by which the decoder invents likely detail."""
        perceptual_weight: Tunable[NonNegative] = 0.0
        """Weight of the decoder's error in a pretrained network's features, which sharpens it."""
        perceptual: str = "timm/resnet18.a1_in1k"
        """The pretrained network, a ResNet or a VGG: a Hugging Face name or a folder."""
        batch_share: Tunable[Annotated[float, Field(gt=0, le=1)]] = 0.25
        """The share of each batch that trains the decoder, which costs more for each image."""

    config: Config

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        if len(shape) == 1:
            raise UserError("latent is for images, but data.points is set.")
        scale = 2 ** len(config.widths)
        if any(side % scale for side in shape[1:]):
            raise UserError(
                f"data.size is {list(shape[1:])}; the {len(config.widths)} levels of "
                f"latent.widths need multiples of {scale}."
            )
        if config.codes > math.prod(shape):
            raise UserError(f"latent.codes is {config.codes}, which is more than an image holds.")

    @property
    def code_shape(self) -> tuple[int, ...]:
        """A code is a vector."""
        return (self.config.codes,)

    def encode(self, images: nn.Variable) -> nn.Variable:
        """Project on the scaled components."""
        shape = (math.prod(self.shape), self.config.codes)
        components = get_parameter_or_create("components", shape, need_grad=False)
        offset = get_parameter_or_create("offset", self.code_shape, need_grad=False)
        return F.affine(over_white(images), components, offset)

    def decode(self, codes: nn.Variable) -> nn.Variable:
        """The decoder's images, from -1 to 1."""
        return without_white(_clipped(self._draw(codes)))

    def loss(self, images: nn.Variable) -> nn.Variable:
        """The error of the pixels, of their differences, and of a pretrained network's features."""
        config = self.config
        images = images[: math.ceil(config.batch_share * images.shape[0])]
        codes = self.encode(images)
        wanted = over_white(images)
        drawn = self._draw(codes + config.noise * F.randn(shape=codes.shape))

        # Overshooting black or white is no error, since `decode` clips it. So backgrounds are flat.
        error = drawn - wanted
        error = F.where(F.greater_equal_scalar(wanted, 1), F.minimum_scalar(error, 0), error)
        error = F.where(F.less_equal_scalar(wanted, -1), F.maximum_scalar(error, 0), error)
        across = error[:, :, :, 1:] - error[:, :, :, :-1]
        down = error[:, :, 1:] - error[:, :, :-1]
        loss = config.pixel_weight * sum(F.mean(F.abs(x)) for x in (error, across, down))

        colours = (_colours(_clipped(drawn)), _colours(wanted))
        if config.perceptual_weight:
            loss += config.perceptual_weight * self._perceptual_error(*colours)
        if config.moment_weight:
            with nn.parameter_scope("moments"):
                loss += config.moment_weight * moment_loss(config.perceptual, *colours)
            # A clipped pixel has no gradient, so a blot far past black or white would stay.
            loss += _OVERSHOOT_WEIGHT * F.mean(F.relu(F.abs(drawn) - _FREE_OVERSHOOT))
        return loss

    def _draw(self, codes: nn.Variable) -> nn.Variable:
        size = math.prod(self.shape)
        patterns = get_parameter_or_create("patterns", (self.config.codes, size), need_grad=False)
        mean = get_parameter_or_create("mean", (size,), need_grad=False)
        sketch = F.reshape(F.affine(codes, patterns, mean), (codes.shape[0], *self.shape))
        return _refined(codes, sketch, self.config.widths)

    def _perceptual_error(self, drawn: nn.Variable, wanted: nn.Variable) -> nn.Variable:
        # Its scope is no engine's, so its weights are constants, and stay out of checkpoints.
        network = FeatureNetwork(self.config.perceptual, max(32, *self.shape[1:]), Scope("frozen"))
        first, second = (network.directions(x, count=3) for x in (drawn, wanted))
        return F.mean(perceptual_distance(first, second))

    def initial_values(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """The components, each divided by the root of its spread.

        Dividing by the whole spread would give the faintest details as much weight as the layout.
        """
        pictures = F.identity(over_white(nn.Variable.from_numpy_array(images)))
        pictures.forward()
        rows = pictures.d.reshape(len(images), -1)
        mean = rows.mean(0)
        directions, spreads = principal_components(rows - mean, self.config.codes)
        is_empty = spreads < _LEAST_SPREAD  # few images have few components
        spreads = np.maximum(spreads, _LEAST_SPREAD)
        scales = np.sqrt(spreads * spreads.mean())
        directions = np.where(is_empty, 0, directions)
        return {
            "components": directions / scales,
            "offset": -mean @ directions / scales,
            "patterns": (directions * scales).T,
            "mean": mean,
        }


def principal_components(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions (D, count) of centred rows (N, D), and the spread along each.

    This is subspace iteration (Halko et al. 2011, algorithm 4.4): a whole SVD takes minutes.
    """
    random = random_stream(0, "components")
    basis = random.standard_normal((rows.shape[1], count + _SPARE_COMPONENTS), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis, _ = np.linalg.qr(rows.T @ (rows @ basis))
    projected = (rows @ basis).astype(np.float64)
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(rows))  # rising
    return basis @ rotation[:, ::-1][:, :count], np.sqrt(variances[::-1][:count].clip(0))


def _refined(codes: nn.Variable, sketch: nn.Variable, widths: Sequence[int]) -> nn.Variable:
    """The decoder: dense layers to a coarse grid, then a doubling and blocks at each level.

    `sketch` is the blurred image (B, C, H, W) of the codes, which every level sees.
    """
    batch, channels, height, width = sketch.shape
    cell = 2 ** len(widths)  # pixels along a side of one place in the grid
    grid = (widths[0], height // cell, width // cell)
    h = F.swish(dense(codes, _HIDDEN_WIDTH, "hidden"))
    h = F.reshape(dense(h, math.prod(grid), "grid"), (batch, *grid))
    for level, features in enumerate(widths):
        with nn.parameter_scope(f"level{level}"):
            if level:
                h = _doubled(h, features, kernel=1)
            h = h + conv(sketch, features, "sketch", cell >> level, cell >> level, pad=0)
            for block in range(_BLOCKS if level else 1):
                h = h + conv(F.swish(h), features, f"mix{block}")
    # A photograph is close to its sketch, and a drawing is better off without the ripples.
    kept = get_parameter_or_create("kept", (1, 1, 1, 1), np.ones((1, 1, 1, 1)))
    return kept * sketch + 0.5 * _doubled(h, channels, kernel=3)


def _doubled(h: nn.Variable, features: int, kernel: int) -> nn.Variable:
    """Twice the size, by a convolution that gives four pixels for each (a pixel shuffle)."""
    batch, _, height, width = h.shape
    h = conv(F.swish(h), 4 * features, "double", kernel, pad=kernel // 2)
    blocks = F.transpose(F.reshape(h, (batch, features, 2, 2, height, width)), (0, 1, 4, 2, 5, 3))
    return F.reshape(blocks, (batch, features, 2 * height, 2 * width))


def over_white(images: nn.Variable) -> nn.Variable:
    """Lay the colours of (N, 4, H, W) on white, beside their alpha. Other images pass through.

    The colour of a clear pixel is arbitrary, and a decoder should spend nothing on it.
    """
    if images.shape[1] != 4:
        return images
    *colours, alpha = F.split(images, axis=1)
    return F.stack(*(1 + (colour - 1) * (alpha + 1) / 2 for colour in colours), alpha, axis=1)


def without_white(images: nn.Variable) -> nn.Variable:
    """Undo `over_white`. A pixel too dark for its alpha becomes as opaque as it needs to be."""
    if images.shape[1] != 4:
        return images
    *colours, alpha = F.split(images, axis=1)
    darkest = functools.reduce(F.minimum2, colours)
    opacity = F.maximum_scalar(F.maximum2((alpha + 1) / 2, (1 - darkest) / 2), _LEAST_OPACITY)
    return F.stack(*(1 + (colour - 1) / opacity for colour in colours), 2 * opacity - 1, axis=1)


def _colours(x: nn.Variable) -> nn.Variable:
    return x[:, :3] if x.shape[1] == 4 else x


def _clipped(x: nn.Variable) -> nn.Variable:
    return F.minimum_scalar(F.maximum_scalar(x, -1), 1)
