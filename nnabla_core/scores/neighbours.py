"""The training pictures nearest to samples, in pixels: do the samples copy, and do they vary?"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnabla_core.data.images import ImageSet
from nnabla_core.io.pictures import Picture, grid, on_white
from nnabla_core.io.progress import progress

MOST_COMPARED = 200
_MOST_REAL = 50_000
_MOST_BYTES = 2**30  # read from the data set, once
_THUMBNAIL_SIDE = 32
_COPY_DISTANCE = 1 / 3  # of the usual distance from a real picture to the next
_DUPLICATE_GAP = 2  # the next picture lies this many times as far as a picture's duplicates
_MOST_DUPLICATES = 0.05  # of the set; a larger cluster is a kind of picture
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
        probes = self._real[_spread(count, MOST_COMPARED)]
        self._spacing = _usual_spacing(_distance_table(probes, self._real))

    def compare(self, samples: np.ndarray) -> Nearness:
        """`samples` are uint8 (N, H, W, C)."""
        thumbnails = _thumbnails(samples)
        both = np.concatenate([thumbnails, _thumbnails(samples[:, :, ::-1])])
        table = np.minimum(*np.split(_distance_table(both, self._real), 2))
        nearest = table.argmin(axis=1)
        distance = table.min(axis=1)

        shown = np.argsort(distance)[_spread(len(samples), _SHOWN)]
        pairs = np.concatenate([samples[shown], self._pixels(self._indices[nearest[shown]])])
        copies = np.mean(distance <= _COPY_DISTANCE * self._spacing)
        coverage = len(np.unique(nearest)) / len(self._real)
        return Nearness(float(copies), self._variety(thumbnails), coverage, grid(pairs, len(shown)))

    def _variety(self, thumbnails: np.ndarray) -> float:
        """Distances shrink as a set grows, so equally many of each kind are compared."""
        real = self._real[_spread(len(self._real), len(thumbnails))]
        generated = thumbnails[_spread(len(thumbnails), len(real))]
        usual = _usual_spacing(_distances(real, real))
        table = _distances(generated, generated)
        np.fill_diagonal(table, np.inf)
        return float(np.median(table.min(axis=1))) / usual if usual > 0 else 1.0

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


def _distance_table(queries: np.ndarray, real: np.ndarray) -> np.ndarray:
    blocks = np.split(real, range(_BLOCK, len(real), _BLOCK))
    return np.concatenate([_distances(queries, block) for block in blocks], axis=1)


def _usual_spacing(table: np.ndarray) -> float:
    """The median distance from a real picture to the nearest that is not its duplicate.

    Each row of `table` holds one picture's distances to the set. A copy in another format or the
    next frame of a film lies much nearer than all other pictures, and says nothing of the spacing.
    """
    count = table.shape[1]
    most_duplicates = max(min(16, count // 4), round(_MOST_DUPLICATES * count))
    spacings: list[float] = []
    for row in table:
        distances = np.sort(row[row >= 1])[: most_duplicates + 1]
        gaps = np.flatnonzero(distances[1:] > _DUPLICATE_GAP * distances[:-1])
        spacings.extend(distances[gaps[-1] + 1 if len(gaps) else 0 :][:1])
    return float(np.median(spacings)) if spacings else 0.0
