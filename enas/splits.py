"""Training, validation and test images that never overlap."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from enas.config import SplitConfig
from nnabla_core import DataConfig, ImageSet, UserError
from nnabla_core.data import open_data, random_stream
from nnabla_core.io import say, to_unit_range


class Part(NamedTuple):
    """The images of one split, with their labels."""

    images: ImageSet
    labels: np.ndarray
    """Positions in the classes of the whole data set."""

    @property
    def size(self) -> int:
        """The number of images."""
        return len(self.images)

    def batch(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """These rows as the inputs of a step."""
        return {"image": to_unit_range(self.images[rows]), "label": self.labels[rows]}


class Splits(NamedTuple):
    """The three splits of a data set."""

    train: Part
    validation: Part
    test: Part
    classes: tuple[str, ...]

    def facts(self) -> dict[str, object]:
        """What must stay the same for a run to resume."""
        return {
            "data.path": self.train.images.fingerprint,
            "split.test_path": self.test.images.fingerprint,
            "classes": self.classes,
        }


def open_splits(data: DataConfig, split: SplitConfig) -> Splits:
    """Open the images, and split each class. run.seed plays no part, so all runs agree."""
    images = open_data(data)
    labels = _labels(images, "data.path")
    if len(images.classes) < 2:
        raise UserError(f"data.path has only the class '{images.classes[0]}'; two are needed.")
    shares = [split.validation] if split.test_path else [split.validation, split.test]
    by_class = [_split_class(labels, label, images, shares) for label in range(len(images.classes))]
    # Shuffled, so that any batch of a part mixes the classes.
    rows = [random_stream(0, "part").permutation(np.concatenate(part)) for part in zip(*by_class)]
    parts = [Part(images.subset(chosen), labels[chosen]) for chosen in rows]
    if split.test_path:
        changes = {"path": split.test_path, "channels": images.channels, "limit": None}
        test_data = data.changed({**changes, "split": None if data.legacy_reading else "test"})
        parts.append(_test_part(open_data(test_data), images.classes))
    train, validation, test = parts
    say(f"Split: {train.size:,} to train, {validation.size:,} to validate, {test.size:,} to test.")
    return Splits(train, validation, test, images.classes)


def _labels(images: ImageSet, key: str) -> np.ndarray:
    if images.labels is None:
        raise UserError(
            f"The images of {key} have no labels, and ENAS trains a classifier. Put each class in "
            "a sub-folder, or give an .npz or IDX file with labels."
        )
    return images.labels


def _split_class(
    labels: np.ndarray, label: int, images: ImageSet, shares: list[float]
) -> list[np.ndarray]:
    members = random_stream(0, "split", label).permutation(np.flatnonzero(labels == label))
    sizes = [max(round(share * len(members)), 1) for share in shares]
    if sum(sizes) >= len(members):
        raise UserError(
            f"The class '{images.classes[label]}' has {len(members)} image(s): too few to hold out "
            f"{sum(sizes)} and train on the rest. Add images, or leave it out with data.classes."
        )
    *held_out, train = np.split(members, np.cumsum(sizes))
    return [train, *held_out]


def _test_part(images: ImageSet, classes: tuple[str, ...]) -> Part:
    labels = _labels(images, "split.test_path")
    unknown = [name for name in images.classes if name not in classes]
    if unknown:
        raise UserError(f"split.test_path has the class '{unknown[0]}', which data.path lacks.")
    return Part(images, np.array([classes.index(name) for name in images.classes])[labels])
