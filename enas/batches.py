"""Batches of images: augmented ones to train on, and plain ones to score."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from enas.config import TrainConfig
from enas.splits import Part
from nnabla_core import Prefetcher, batch_indices
from nnabla_core.data import mirrored, random_stream

Batch = dict[str, np.ndarray]


def training_batches(part: Part, train: TrainConfig, seed: int) -> Prefetcher[Batch]:
    """A function from the iteration to its augmented batch."""
    return Prefetcher(partial(_training_batch, part, train, seed))


def _training_batch(part: Part, train: TrainConfig, seed: int, iteration: int) -> Batch:
    batch = part.batch(batch_indices(part.size, train.batch_size, seed, iteration))
    images = batch["image"]
    random = random_stream(seed, "batch", iteration)
    if train.mirror:
        images = mirrored(images, 0.5, random)
    if train.shift:
        images = shifted(images, train.shift, random)
    if train.cutout:
        images = cut_out(images, train.cutout, random)
    return {**batch, "image": images}


def shifted(images: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """Move each image by up to `most` pixels. What comes into view repeats the edge."""
    height, width = images.shape[2:]
    down, right = random.integers(-most, most + 1, (2, len(images), 1))
    rows = np.clip(np.arange(height) + down, 0, height - 1)
    columns = np.clip(np.arange(width) + right, 0, width - 1)
    images = np.take_along_axis(images, rows[:, None, :, None], 2)
    return np.take_along_axis(images, columns[:, None, None, :], 3)


def cut_out(images: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """Blank a square in each image (DeVries and Taylor 2017). It may overhang the edge."""

    def covered(length: int) -> np.ndarray:
        offsets = np.arange(length) - random.integers(length, size=(len(images), 1)) + side // 2
        return np.asarray((offsets >= 0) & (offsets < side))

    rows, columns = map(covered, images.shape[2:])
    return np.where(rows[:, None, :, None] & columns[:, None, None, :], np.float32(0), images)


def whole_batches(part: Part, count: int, size: int) -> Iterator[tuple[Batch, int]]:
    """Full batches through the first `count` examples, each with how many of its rows count.

    The last is filled with other examples, not with copies, since shared weights normalise by
    the batch.
    """
    for start in range(0, count, size):
        yield part.batch(np.arange(start, start + size) % part.size), min(size, count - start)
