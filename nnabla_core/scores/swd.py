"""Sliced Wasserstein distance between patches of a Laplacian pyramid (Karras et al. 2018)."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnabla_core.graph.seeds import random_stream

_PATCH = 7
_PATCHES_PER_IMAGE = 16
_DIRECTIONS = 128
_SMALLEST_LEVEL = 16


def patch_descriptors(batches: Iterable[np.ndarray]) -> list[np.ndarray]:
    """For each level, patches (count, C, 7, 7) of images that arrive in (N, C, H, W) batches."""
    random = random_stream(0, "swd patches")
    parts = [[_patches(level, random) for level in _pyramid(_as_seen(batch))] for batch in batches]
    return [np.concatenate(level) for level in zip(*parts)]


def sliced_wasserstein(real: list[np.ndarray], fake: list[np.ndarray]) -> float:
    """1000 times the mean distance over levels, between equally many descriptors. Lower is better.

    Both sets are scaled by the real one's statistics, so wrong brightness and contrast count.
    """
    distances = []
    for ours, theirs in zip(real, fake):
        directions = random_stream(0, "swd directions").normal(size=(_DIRECTIONS, ours[0].size))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        spread = np.maximum(ours.std((0, 2, 3), keepdims=True), 1e-2)  # alpha may be constant
        first = _sorted_projections(ours / spread, directions)
        second = _sorted_projections(theirs / spread, directions)
        distances.append(np.abs(first - second).mean())
    return 1000 * float(np.mean(distances))


def _as_seen(images: np.ndarray) -> np.ndarray:
    """Transparent images on white, beside their alpha. The colour of a clear pixel is arbitrary."""
    if images.shape[1] != 4:
        return images
    alpha = images[:, 3:]
    return np.concatenate([1 + (images[:, :3] - 1) * (alpha + 1) / 2, alpha], axis=1)


def _sorted_projections(patches: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.sort(directions.astype(np.float32) @ patches.reshape(len(patches), -1).T)


def _smooth(images: np.ndarray) -> np.ndarray:
    from scipy.ndimage import convolve1d  # slow to import, and small images need none

    taps = np.array([1, 4, 6, 4, 1]) / 16
    return convolve1d(convolve1d(images, taps, 2, mode="mirror"), taps, 3, mode="mirror")


def _pyramid(images: np.ndarray) -> list[np.ndarray]:
    levels = []
    images = np.asarray(images, np.float32)
    while min(images.shape[2:]) >= 2 * _SMALLEST_LEVEL:
        smaller = _smooth(images)[:, :, ::2, ::2]
        spread = np.zeros_like(images)
        spread[:, :, ::2, ::2] = 4 * smaller
        levels.append(images - _smooth(spread))
        images = smaller
    return [*levels, images]


def _patches(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    side = min(_PATCH, *images.shape[2:])
    windows = sliding_window_view(sliding_window_view(images, side, 2), side, 3)
    owners = np.arange(len(images)).repeat(_PATCHES_PER_IMAGE)
    rows = random.integers(windows.shape[2], size=len(owners))
    columns = random.integers(windows.shape[3], size=len(owners))
    return windows[owners, :, rows, columns]
