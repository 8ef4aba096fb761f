"""Where a straight path x(t) = (1 - t) start + t data begins."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from diffusion.processes.settings import PathName


@dataclass(frozen=True)
class Path:
    """start = degrade(data) + spread * noise"""

    name: PathName
    shape: tuple[int, ...]

    @property
    def restores(self) -> bool:
        """Whether it starts from a degraded image, which the network is also shown."""
        return self.name != "generation"

    @property
    def spread(self) -> np.ndarray:
        spread = np.full((1, *self.shape), 0.1 if self.name == "colourisation" else 1, np.float32)
        if self.name == "super_resolution":
            spread[..., ::2, ::2] = 0
        return spread

    def degrade(self, images: np.ndarray) -> np.ndarray:
        if self.name == "colourisation":
            return images.mean(1, keepdims=True).repeat(self.shape[0], 1)
        return images * (1 - self.spread)

    @property
    def degraded_shape(self) -> tuple[int, ...]:
        """Of an image that holds only what `degrade` keeps."""
        channels, height, width = self.shape
        if self.name == "colourisation":
            return 1, height, width
        return channels, (height + 1) // 2, (width + 1) // 2

    def enlarge(self, images: np.ndarray) -> np.ndarray:
        """From `degraded_shape` to `shape`, by repeating values."""
        if self.name == "colourisation":
            return images.repeat(self.shape[0], 1)
        return images.repeat(2, 2).repeat(2, 3)[:, :, : self.shape[1], : self.shape[2]]
