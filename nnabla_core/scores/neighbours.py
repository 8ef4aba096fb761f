"""The training pictures nearest to samples, in pixels: do the samples copy, and do they vary?"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnabla_core.data.images import ImageSet
from nnabla_core.io.pictures import Picture, grid, on_white
from nnabla_core.io.progress import progress

MOST_SAMPLES = 200
_MOST_REAL = 50_000
_MOST_BYTES = 2**30  # read from the data set, once
_THUMBNAIL_SIDE = 32
_COPY_DISTANCE = 1 / 3  # of the usual distance from a real picture to the next
_BLOCK = 1024
_SHOWN = 12


@dataclass(frozen=True)
class Nearness:
    """How samples lie among the training pictures."""

    copies: float
    """The share of the samples that repeat a training picture, or its mirror image."""
    variety: float
    """The median distance from a sample to the nearest other one, over that of real pictures."""
    coverage: float
    """The share of the training pictures that are the nearest to some sample."""
    picture: Picture
    """A row of samples, from the closest to the farthest, over their nearest training pictures."""


class Neighbours:
    """Thumbnails of the training pictures, to search. Of a large set, an even spread is taken."""

    def __init__(self, images: ImageSet) -> None:
        count = min(len(images), _MOST_REAL, max(_MOST_BYTES // math.prod(images.shape[1:]), 2))
        self._images = images
        self._indices = _spread(len(images), count)
        parts = np.array_split(self._indices, math.ceil(count / 64))
        reading = progress(parts, "Reading the training pictures", len(parts))
        self._real = np.concatenate([_thumbnails(self._pixels(part)) for part in reading])
        probes = self._real[_spread(count, MOST_SAMPLES)]
        # Many sets hold some pictures twice, and those say nothing about the spacing.
        _, distances = _nearest(probes, self._real, skip_equal=True)
        distances = distances[np.isfinite(distances)]
        self._spacing = float(np.median(distances)) if len(distances) else 0.0

    def compare(self, samples: np.ndarray) -> Nearness:
        """`samples` are uint8 (N, H, W, C)."""
        thumbnails = _thumbnails(samples)
        both = np.concatenate([thumbnails, _thumbnails(samples[:, :, ::-1])])
        found, distances = (array.reshape(2, -1) for array in _nearest(both, self._real))
        nearest = np.where(distances[0] <= distances[1], found[0], found[1])
        distance = distances.min(axis=0)

        shown = np.argsort(distance)[_spread(len(samples), _SHOWN)]
        pairs = np.concatenate([samples[shown], self._pixels(self._indices[nearest[shown]])])
        copies = np.mean(distance <= _COPY_DISTANCE * self._spacing)
        coverage = len(np.unique(nearest)) / len(self._real)
        return Nearness(float(copies), self._variety(thumbnails), coverage, grid(pairs, len(shown)))

    def _variety(self, thumbnails: np.ndarray) -> float:
        """Distances shrink as a set grows, so equally many of each kind are compared."""
        real = self._real[_spread(len(self._real), len(thumbnails))]
        generated = thumbnails[_spread(len(thumbnails), len(real))]
        usual = _median_gap(real)
        return _median_gap(generated) / usual if 0 < usual < math.inf else 1.0

    def _pixels(self, indices: np.ndarray) -> np.ndarray:
        return np.moveaxis(self._images[indices], 1, -1)


def _spread(length: int, count: int) -> np.ndarray:
    """At most `count` indices, evenly spaced from the first to the last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int)


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    """uint8 (N, H, W, C) as uint8 rows: laid on white, and averaged down to 32 pixels or less."""
    pixels = on_white(pixels)
    for axis in (1, 2):
        side = pixels.shape[axis]
        if side > _THUMBNAIL_SIDE:
            edges = np.linspace(0, side, _THUMBNAIL_SIDE + 1).round().astype(int)
            sums = np.add.reduceat(pixels, edges[:-1], axis, dtype=np.float32)
            pixels = sums / np.diff(edges).reshape(-1, *[1] * (3 - axis))
    return pixels.round().astype(np.uint8).reshape(len(pixels), -1)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The root mean square difference, in grey levels, between each two rows."""
    a = first.astype(np.float32) - 128
    b = second.astype(np.float32) - 128
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    return np.sqrt(np.maximum(squares, 0) / a.shape[1])


def _nearest(
    queries: np.ndarray, real: np.ndarray, skip_equal: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the index of the nearest row of `real`, and the distance to it."""
    blocks = np.split(real, range(_BLOCK, len(real), _BLOCK))
    table = np.concatenate([_distances(queries, block) for block in blocks], axis=1)
    if skip_equal:
        table[table < 1] = np.inf
    return table.argmin(axis=1), table.min(axis=1)


def _median_gap(rows: np.ndarray) -> float:
    table = _distances(rows, rows)
    np.fill_diagonal(table, np.inf)
    return float(np.median(table.min(axis=1)))
