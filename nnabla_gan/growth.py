"""Progressive growing (Karras et al. 2018, section 2): train small, and fade in each resolution.

The level of detail, `lod`, is 0 at the images' full resolution, and each unit halves that. Between
two whole numbers, an image is a blend of the two resolutions. It always has the full size.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Optional, TypeVar

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Config, Scope, Step, aligned, assign_all
from nnabla_core.config import Count, Natural

N = TypeVar("N")


class GrowthConfig(Config):
    """The settings of progressive growing."""

    start_size: Optional[Count] = None
    """Start at this resolution, such as 8, and grow. By default there is no growing."""
    stable_images: Natural = 8000
    """Images to train on at each resolution, before the next begins to fade in."""
    fade_images: Count = 8000
    """Images over which each resolution fades in."""


class Growing:
    """A mixin for a generator or a discriminator whose resolution follows `lod`."""

    scope: Scope
    left_out = 0
    """How many of the largest resolutions the graphs leave out. `lod` is then at least this."""

    @property
    def lod(self) -> nn.Variable:
        """The level of detail, (1,). It is a buffer, so checkpoints and the average have it."""
        return self.scope.buffer("lod", [0.0])

    def blend(self, fine: nn.Variable, coarse: nn.Variable, level: int) -> nn.Variable:
        """`fine` up to lod = level, `coarse` from lod = level + 1, and a linear fade between."""
        share = F.clip_by_value(self.lod - level, 0, 1)
        return fine + (coarse - fine) * aligned(share, fine)


class Growth:
    """The course of `lod` in one run. A *level* is its whole part, and has steps of its own."""

    def __init__(self, config: GrowthConfig, sizes: Sequence[int], batch_size: int) -> None:
        self.config = config
        self.sizes = sizes
        self.batch_size = batch_size
        self.first_level = sizes[::-1].index(config.start_size or sizes[-1])

    def lod(self, iteration: int) -> float:
        """The level of detail in this iteration."""
        stable = self.config.stable_images
        fade = self.config.fade_images
        finished, images = divmod(iteration * self.batch_size, stable + fade)
        return max(self.first_level - finished - max(images - stable, 0) / fade, 0.0)

    def level(self, iteration: int) -> int:
        """How many of the largest resolutions play no part in this iteration."""
        return math.floor(self.lod(iteration))

    def finished_size(self, iteration: int) -> int | None:
        """The largest resolution that has fully faded in by this iteration; None once all have."""
        level = math.ceil(self.lod(iteration))
        return self.sizes[-1 - level] if level else None

    def adds_resolution(self, iteration: int) -> bool:
        """Whether this is the first iteration of a new resolution."""
        return iteration > 0 and self.level(iteration) != self.level(iteration - 1)


def at_level(network: N, level: int) -> N:
    """The same network with the same weights, whose graphs leave out `level` resolutions."""
    if level == 0:
        return network
    smaller = copy.copy(network)
    assert isinstance(smaller, Growing)
    smaller.left_out = level
    return smaller


def lod_steps(*networks: Any) -> list[Step]:
    """A step that sets `lod` in the networks that can grow, or no step if neither can."""
    buffers = [network.lod for network in networks if isinstance(network, Growing)]
    if not buffers:
        return []
    lod = nn.Variable(())
    assign = assign_all((buffer, F.reshape(lod, (1,))) for buffer in buffers)
    return [Step("lod", {"lod": lod}, {"lod": F.identity(lod)}, assigns=[assign])]


def faded(images: np.ndarray, lod: float) -> np.ndarray:
    """Real images (N, C, H, W) at a level of detail, blended as generated ones are."""
    if lod == 0:
        return images
    level = math.floor(lod)
    fine = _pixelated(images, 2**level)
    if lod == level:
        return fine
    return fine + (_pixelated(images, 2 ** (level + 1)) - fine) * np.float32(lod - level)


def _pixelated(images: np.ndarray, factor: int) -> np.ndarray:
    """Each square of factor by factor pixels takes its mean."""
    count, channels, height, width = images.shape
    squares = images.reshape(count, channels, height // factor, factor, width // factor, factor)
    return squares.mean((3, 5)).repeat(factor, 2).repeat(factor, 3)
