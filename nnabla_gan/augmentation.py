"""Adaptive discriminator augmentation (Karras et al. 2020), differentiable to any order.

Each transform is applied to each image with probability p. While p stays well below 1, the
untransformed images remain the most likely ones, and nothing leaks into the generator.
R1 needs second derivatives, which nnabla's warp_by_grid lacks, so images are resampled by matrix
products and look-ups.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import model_validator

from nnabla_core import Config, Scope, UserError, aligned, constant, detach
from nnabla_core.config import Fraction, Positive, Tunable

Transform = Literal["flip", "rotation", "translation", "scaling", "colour", "tilt"]
TRANSFORMS: tuple[Transform, ...] = ("flip", "rotation", "translation", "scaling", "colour")
_MOST_PIXELS = 2**24  # in a batch that is tilted: an index is a float32


class AugmentConfig(Config):
    """The settings of discriminator augmentation."""

    mode: Tunable[Literal["off", "fixed", "adaptive"]] = "off"
    """Augment all that the discriminator sees. adaptive (ADA) suits small data sets."""
    p: Tunable[Fraction] = 0.0
    """Probability of each transform; when adaptive, at the start."""
    transforms: Tunable[tuple[Transform, ...]] = TRANSFORMS
    """Any of flip, rotation (quarter turns), translation, scaling, colour and tilt (any angle)."""
    target: Tunable[Fraction] = 0.6
    """p moves to hold the mean sign of the discriminator on real images at this."""
    reaction_images: Tunable[Positive] = 20_000
    """Over this many images, p moves by the sign's distance from its target."""
    max_p: Tunable[Fraction] = 0.8
    """The highest adaptive p. Nearer to 1, the transforms leak into the samples."""

    @model_validator(mode="after")
    def _check(self) -> AugmentConfig:
        if self.mode == "fixed" and not self.p:
            raise ValueError("augment.mode is fixed, so give augment.p")
        if self.mode == "off" and self.p:
            raise ValueError(
                "augment.p has no effect until augment.mode is fixed or adaptive. "
                "Choose one of those, or set augment.p=0"
            )
        return self


class Augmenter:
    """The transforms, and their probability p as state."""

    def __init__(self, config: AugmentConfig, state: Scope) -> None:
        self.config = config
        self.p = state.buffer("augment_p", [config.p])

    def __call__(self, images: nn.Variable) -> nn.Variable:
        """Transform images (N, C, H, W), each in its own way."""
        transforms = self.config.transforms
        draws = _Draws(self.p, images.shape[0])
        if set(transforms) - {"colour", "tilt"}:
            images = _geometry(images, draws, transforms)
        if "tilt" in transforms:
            images = rotated(images, draws.uniform(math.pi))
        return _colour(images, draws) if "colour" in transforms else images

    def adjust(self, real_sign: nn.Variable, batch_size: int) -> list[nn.Variable]:
        """Assigns that raise p while the mean sign of D(real) is above target, else lower it."""
        if self.config.mode != "adaptive":
            return []
        error = aligned(detach(real_sign), self.p) - self.config.target
        moved = self.p + error * (batch_size / self.config.reaction_images)
        return [F.assign(self.p, F.clip_by_value(moved, 0, self.config.max_p))]


class _Draws:
    """One random number for each image, which is 0 unless the image gets this transform."""

    def __init__(self, p: nn.Variable, batch: int) -> None:
        self.p = p
        self.shape = (batch,)

    def normal(self, std: float) -> nn.Variable:
        """From a Gaussian around 0."""
        return self._gated(F.randn(0, std, self.shape))

    def uniform(self, limit: float) -> nn.Variable:
        """Between -limit and limit."""
        return self._gated(F.rand(-limit, limit, self.shape))

    def choice(self, count: int) -> nn.Variable:
        """One of 0 to count - 1, as a float."""
        return self._gated(F.randint(0, count, self.shape) * 1.0)

    def _gated(self, values: nn.Variable) -> nn.Variable:
        return values * F.less(F.rand(shape=self.shape), self.p)


def _geometry(x: nn.Variable, draws: _Draws, transforms: tuple[str, ...]) -> nn.Variable:
    """The geometric transforms. Apart from a transpose, they act along one axis at a time."""
    height, width = x.shape[2:]
    zoom_y = F.constant(1, draws.shape)
    zoom_x = F.constant(1, draws.shape)
    shift_y = F.constant(0, draws.shape)
    shift_x = F.constant(0, draws.shape)
    if "flip" in transforms:
        zoom_x = zoom_x * (1 - 2 * draws.choice(2))
    if "rotation" in transforms:  # quarter turns: a transpose and one flip, or two flips
        turns = draws.choice(4) if height == width else 2 * draws.choice(2)
        one, two, three = (F.equal_scalar(turns, count) for count in (1, 2, 3))
        if height == width:
            odd = aligned(one + three, x)
            x = x * (1 - odd) + F.transpose(x, (0, 1, 3, 2)) * odd
        zoom_y = zoom_y * (1 - 2 * (one + two))
        zoom_x = zoom_x * (1 - 2 * (two + three))
    if "translation" in transforms:  # by whole pixels, which blurs nothing
        shift_y = F.round(draws.uniform(height / 8))
        shift_x = F.round(draws.uniform(width / 8))
    if "scaling" in transforms:
        both = draws.normal(0.2)
        stretch = draws.normal(0.2)
        zoom_y = zoom_y * 2 ** (both + stretch)
        zoom_x = zoom_x * 2 ** (both - stretch)
    rows = interpolation_matrices(height, zoom_y, shift_y)
    return warp(x, rows, interpolation_matrices(width, zoom_x, shift_x))


def _colour(images: nn.Variable, draws: _Draws) -> nn.Variable:
    """Brightness, contrast, luma flip, hue and saturation. Alpha is left alone."""
    x = images[:, :3] if images.shape[1] == 4 else images
    x = (x + aligned(draws.normal(0.2), x)) * aligned(2 ** draws.normal(0.5), x)
    luma = F.mean(x, axis=1, keepdims=True)
    result = luma * aligned(1 - 2 * draws.choice(2), x)
    if x.shape[1] == 3:
        hue = aligned(draws.uniform(math.pi), x)
        saturation = aligned(2 ** draws.normal(1.0), x)
        # Rodrigues' rotation about the grey axis: the cross product is a difference of channels.
        cross = constant(np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])[..., None, None] / 3**0.5)
        chroma = (x - luma) * F.cos(hue) + F.convolution(x, cross) * F.sin(hue)
        result = result + chroma * saturation
    return F.concatenate(result, images[:, 3:], axis=1) if images.shape[1] == 4 else result


def interpolation_matrices(size: int, zoom: nn.Variable, shift: nn.Variable) -> nn.Variable:
    """Linear interpolation along one axis, mirrored at the edges: (N, new position, old one)."""
    centre = (size - 1) / 2
    new = constant(np.arange(size)[None, :, None])
    old = constant(np.arange(size)[None, None, :])
    source = (new - centre - aligned(shift, new)) / aligned(zoom, new) + centre
    return F.relu(1 - F.abs(_mirrored(source, size) - old))


def warp(x: nn.Variable, rows: nn.Variable, columns: nn.Variable) -> nn.Variable:
    """Resample images (N, C, H, W) by a matrix for each image and axis."""
    for matrices in (columns, rows):  # each pass acts on the last axis, then swaps the two
        shape = x.shape
        lines = F.batch_matmul(F.reshape(x, (shape[0], -1, shape[3])), matrices, transpose_b=True)
        x = F.transpose(F.reshape(lines, shape), (0, 1, 3, 2))
    return x


def rotated(x: nn.Variable, angle: nn.Variable) -> nn.Variable:
    """Images (N, C, H, W), turned anticlockwise by their angles: bilinear, with mirrored edges."""
    batch, channels, height, width = x.shape
    if batch * height * width > _MOST_PIXELS:
        raise UserError("A batch has too many pixels for the transform tilt. Use train.accumulate.")
    down = constant(np.arange(height)[None, :, None] - (height - 1) / 2)
    across = constant(np.arange(width)[None, None, :] - (width - 1) / 2)
    cos = aligned(F.cos(angle), down)
    sin = aligned(F.sin(angle), down)
    rows = _neighbours(cos * down + sin * across + (height - 1) / 2, height)
    columns = _neighbours(cos * across - sin * down + (width - 1) / 2, width)

    pixels = F.reshape(F.transpose(x, (0, 2, 3, 1)), (-1, channels))
    first_pixel = constant(np.arange(batch)[:, None, None] * height * width)
    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        weight = F.reshape(row_weight * column_weight, (batch, height, width, 1))
        terms.append(F.embed(first_pixel + row * width + column, pixels) * weight)
    return F.transpose(sum(terms[1:], terms[0]), (0, 3, 1, 2))


def _neighbours(position: nn.Variable, size: int) -> list[tuple[nn.Variable, nn.Variable]]:
    """(index, weight) of the pixel on each side of a position."""
    position = _mirrored(position, size)
    below = F.floor(position)
    share = position - below
    return [(below, 1 - share), (F.minimum_scalar(below + 1, size - 1), share)]


def _mirrored(position: nn.Variable, size: int) -> nn.Variable:
    """A position along an axis, reflected at the image's edges until it lies inside."""
    phase = (position + 0.5) / (2 * size)
    reflected = F.abs(phase - F.round(phase)) * (2 * size) - 0.5
    return F.clip_by_value(reflected, 0, size - 1)
