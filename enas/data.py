"""Training, validation and test images that never overlap, and their batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from enas.config import SplitConfig, TrainConfig
from nnabla_core import DataConfig, ImageSet, Prefetcher, UserError, batch_indices
from nnabla_core.data import mirrored, open_data, random_stream
from nnabla_core.io import say, to_unit_range

Batch = dict[str, np.ndarray]


class Split(NamedTuple):
    """The images of one split, with their labels."""

    images: ImageSet
    labels: np.ndarray
    """Positions in the classes of the whole data set."""

    @property
    def size(self) -> int:
        """The number of images."""
        return len(self.images)

    def batch(self, rows: np.ndarray) -> Batch:
        """These rows as the inputs of a step."""
        return {"image": to_unit_range(self.images[rows]), "label": self.labels[rows]}


class Splits(NamedTuple):
    """The three splits of a data set."""

    train: Split
    validation: Split
    test: Split
    classes: tuple[str, ...]

    def facts(self) -> dict[str, object]:
        """What must stay the same for a run to resume."""
        return {
            "data.path": self.train.images.fingerprint,
            "split.test_path": self.test.images.fingerprint,
            "classes": self.classes,
        }


def open_splits(data: DataConfig, split: SplitConfig, order: Sequence[str] = ()) -> Splits:
    """Open the images, and split each class. run.seed plays no part, so all runs agree.

    `order` is an earlier run's order of these classes, on which its split depends.
    """
    images = open_data(data)
    classes = tuple(order) if set(order) == set(images.classes) else images.classes
    labels = _labels(images, classes, "data.path")
    if len(classes) < 2:
        raise UserError(f"data.path has only the class '{classes[0]}'; two are needed.")
    shares = [split.validation] if split.test_path else [split.validation, split.test]
    by_class = [_split_class(labels, label, name, shares) for label, name in enumerate(classes)]
    # Shuffled, so that any batch of a split mixes the classes.
    rows = [random_stream(0, "part").permutation(np.concatenate(part)) for part in zip(*by_class)]
    parts = [Split(images.subset(chosen), labels[chosen]) for chosen in rows]
    if split.test_path:
        changes = {"path": split.test_path, "channels": images.channels, "limit": None}
        test_images = open_data(data.changed({**changes, "split": "test"}), must_apply=False)
        if test_images.fingerprint == images.fingerprint:
            raise UserError("split.test_path holds the training images. Give others, or none.")
        parts.append(Split(test_images, _labels(test_images, classes, "split.test_path")))
    train, validation, test = parts
    say(f"Split: {train.size:,} to train, {validation.size:,} to validate, {test.size:,} to test.")
    return Splits(train, validation, test, classes)


def _labels(images: ImageSet, classes: tuple[str, ...], key: str) -> np.ndarray:
    """Each image's position in `classes`, found by the name of its class."""
    if images.labels is None:
        raise UserError(
            f"The images of {key} have no labels, and ENAS trains a classifier. Put each class in "
            "a sub-folder, or give an .npz or IDX file with labels."
        )
    unknown = [name for name in images.classes if name not in classes]
    if unknown:
        raise UserError(f"{key} has the class '{unknown[0]}', which data.path lacks.")
    return np.array([classes.index(name) for name in images.classes])[images.labels]


def _split_class(
    labels: np.ndarray, label: int, name: str, shares: list[float]
) -> list[np.ndarray]:
    members = random_stream(0, "split", label).permutation(np.flatnonzero(labels == label))
    sizes = [max(round(share * len(members)), 1) for share in shares]
    if sum(sizes) >= len(members):
        raise UserError(
            f"The class '{name}' has {len(members)} image(s): too few to hold out "
            f"{sum(sizes)} and train on the rest. Add images, or leave it out with data.classes."
        )
    *held_out, train = np.split(members, np.cumsum(sizes))
    return [train, *held_out]


def training_batches(part: Split, train: TrainConfig, seed: int) -> Prefetcher[Batch]:
    """A function from the iteration to its augmented batch."""
    return Prefetcher(partial(_training_batch, part, train, seed))


def _training_batch(part: Split, train: TrainConfig, seed: int, iteration: int) -> Batch:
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


def whole_batches(part: Split, count: int, size: int) -> Iterator[tuple[Batch, int]]:
    """Full batches through the first `count` examples, each with how many of its rows count.

    The last batch is filled with other examples, not with copies, since shared weights normalise
    by the batch.
    """
    for start in range(0, count, size):
        yield part.batch(np.arange(start, start + size) % part.size), min(size, count - start)
