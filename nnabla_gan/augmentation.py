"""Adaptive discriminator augmentation (Karras et al. 2020), differentiable to any order.

Each transform is applied to each image with probability p. While p stays well below 1, the
untransformed images remain the most likely ones, and nothing leaks into the generator.
"""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope, aligned, constant, detach
from nnabla_gan.config import AugmentConfig


class Augmenter:
    def __init__(self, config: AugmentConfig, state: Scope) -> None:
        self.config = config
        self.p = state.buffer("augment_p", [config.p])

    def __call__(self, images: nn.Variable) -> nn.Variable:
        draws, transforms = _Draws(self.p, images.shape[0]), self.config.transforms
        if set(transforms) - {"colour"}:
            images = _geometry(images, draws, transforms)
        return _colour(images, draws) if "colour" in transforms else images

    def steer(self, real_sign: nn.Variable, batch_size: int) -> list[nn.Variable]:
        """Assigns that raise p while D is surer of real images than the target, else lower it."""
        if self.config.mode != "adaptive":
            return []
        error = aligned(detach(real_sign), self.p) - self.config.target
        moved = self.p + error * (batch_size / self.config.reaction_images)
        return [F.assign(self.p, F.clip_by_value(moved, 0, self.config.max_p))]


class _Draws:
    """One number for each image, which is 0 unless the image gets this transform."""

    def __init__(self, p: nn.Variable, batch: int) -> None:
        self.p, self.shape = p, (batch,)

    def _gated(self, values: nn.Variable) -> nn.Variable:
        return values * F.less(F.rand(shape=self.shape), self.p)

    def normal(self, std: float) -> nn.Variable:
        return self._gated(F.randn(0, std, self.shape))

    def uniform(self, limit: float) -> nn.Variable:
        return self._gated(F.rand(-limit, limit, self.shape))

    def choice(self, count: int) -> nn.Variable:
        return self._gated(F.randint(0, count, self.shape) * 1.0)


def _geometry(x: nn.Variable, draws: _Draws, transforms: tuple[str, ...]) -> nn.Variable:
    """Apart from a transpose, all of it acts along one axis at a time."""
    size = x.shape[2]
    zoom_y = zoom_x = F.constant(1, draws.shape)
    shift_y = shift_x = F.constant(0, draws.shape)
    if "flip" in transforms:
        zoom_x = zoom_x * (1 - 2 * draws.choice(2))
    if "rotation" in transforms:  # quarter turns: a transpose and one flip, or two flips
        turns = draws.choice(4)
        one, two, three = (F.equal_scalar(turns, count) for count in (1, 2, 3))
        odd = aligned(one + three, x)
        x = x * (1 - odd) + F.transpose(x, (0, 1, 3, 2)) * odd
        zoom_y, zoom_x = zoom_y * (1 - 2 * (one + two)), zoom_x * (1 - 2 * (two + three))
    if "translation" in transforms:  # by whole pixels, which blurs nothing
        shift_y, shift_x = (F.round(draws.uniform(size / 8)) for _ in range(2))
    if "scaling" in transforms:
        both, stretch = draws.normal(0.2), draws.normal(0.2)
        zoom_y, zoom_x = zoom_y * 2 ** (both + stretch), zoom_x * 2 ** (both - stretch)
    rows = interpolation_matrices(size, zoom_y, shift_y)
    return warp(x, rows, interpolation_matrices(size, zoom_x, shift_x))


def interpolation_matrices(size: int, zoom: nn.Variable, shift: nn.Variable) -> nn.Variable:
    """(N, new position, old position): linear interpolation, mirrored at the edges."""
    centre = (size - 1) / 2
    new, old = constant(np.arange(size)[None, :, None]), constant(np.arange(size)[None, None, :])
    source = (new - centre - aligned(shift, new)) / aligned(zoom, new) + centre
    phase = (source + 0.5) / (2 * size)
    mirrored = F.abs(phase - F.round(phase)) * (2 * size) - 0.5
    return F.relu(1 - F.abs(F.clip_by_value(mirrored, 0, size - 1) - old))


def warp(x: nn.Variable, rows: nn.Variable, columns: nn.Variable) -> nn.Variable:
    shape = x.shape
    for matrices in (columns, rows):  # each pass acts on the last axis, then swaps the two
        lines = F.batch_matmul(F.reshape(x, (shape[0], -1, shape[3])), matrices, transpose_b=True)
        x = F.transpose(F.reshape(lines, shape), (0, 1, 3, 2))
    return x


def _colour(images: nn.Variable, draws: _Draws) -> nn.Variable:
    x = images[:, :3] if images.shape[1] == 4 else images
    x = (x + aligned(draws.normal(0.2), x)) * aligned(2 ** draws.normal(0.5), x)
    luma = F.mean(x, axis=1, keepdims=True)
    result = luma * aligned(1 - 2 * draws.choice(2), x)
    if x.shape[1] == 3:
        hue, saturation = aligned(draws.uniform(math.pi), x), aligned(2 ** draws.normal(1.0), x)
        # Rodrigues' rotation about the grey axis: the cross product is a difference of channels.
        cross = constant(np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])[..., None, None] / 3**0.5)
        chroma = (x - luma) * F.cos(hue) + F.convolution(x, cross) * F.sin(hue)
        result = result + chroma * saturation
    return F.concatenate(result, images[:, 3:], axis=1) if images.shape[1] == 4 else result
