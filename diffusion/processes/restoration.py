"""Degraded images, from which a process may start in place of pure noise."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np


class Restoration(ABC):
    """A path that starts at degrade(data) + spread * noise. The network sees degrade(data) too."""

    name: str
    spread: np.ndarray
    """The noise's standard deviation at each pixel, (1, C, H, W)."""
    small_shape: tuple[int, ...]
    """The shape of an image that holds only what `degrade` keeps."""

    @abstractmethod
    def degrade(self, images: np.ndarray) -> np.ndarray:
        """Remove what is to be restored from images (N, C, H, W), keeping their shape."""

    @abstractmethod
    def enlarge(self, images: np.ndarray) -> np.ndarray:
        """Bring images from `small_shape` to the full shape, by repeating values."""

    def shown(self, images: np.ndarray) -> np.ndarray:
        """The degraded images as a person would want to see them."""
        return self.degrade(images)


class Colourisation(Restoration):
    """Colourisation starts from a grey image with a little noise."""

    name = "colourisation"

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.channels = shape[0]
        self.spread = np.full((1, *shape), 0.1, np.float32)
        self.small_shape = (1, *shape[1:])

    def degrade(self, images: np.ndarray) -> np.ndarray:
        """Average the channels."""
        return self.enlarge(images.mean(1, keepdims=True))

    def enlarge(self, images: np.ndarray) -> np.ndarray:
        """Copy the grey channel to each colour."""
        return images.repeat(self.channels, 1)


class SuperResolution(Restoration):
    """Super-resolution starts from every second row and column, with noise between them."""

    name = "super_resolution"

    def __init__(self, shape: tuple[int, ...]) -> None:
        channels, self.height, self.width = shape
        self.spread = np.ones((1, *shape), np.float32)
        self.spread[..., ::2, ::2] = 0
        self.small_shape = (channels, (self.height + 1) // 2, (self.width + 1) // 2)

    def degrade(self, images: np.ndarray) -> np.ndarray:
        """Set the pixels between the kept ones to 0."""
        return images * (1 - self.spread)

    def enlarge(self, images: np.ndarray) -> np.ndarray:
        """Make each pixel a square of four."""
        return images.repeat(2, 2).repeat(2, 3)[:, :, : self.height, : self.width]

    def shown(self, images: np.ndarray) -> np.ndarray:
        """The kept pixels, enlarged."""
        return self.enlarge(images[..., ::2, ::2])
