"""A set of images from any source, and the part of it that a config asks for."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config.fields import from_arguments
from nnabla_core.config.models import DataConfig
from nnabla_core.data.decoded import decoded
from nnabla_core.data.decoding import DECODING_ERRORS, Target, decode
from nnabla_core.errors import UserError
from nnabla_core.progress import say, warn
from nnabla_core.seeds import random_stream

BUNDLED = Path(__file__).parent / "bundled" / "fashion_mnist_5000.npz"


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`images[i]` is uint8 (C, H, W); an array of indices gives a batch."""

    _stored: np.ndarray
    labels: np.ndarray | None
    """For each image, its position in `classes`."""
    classes: tuple[str, ...]
    fingerprint: str
    """Changes with the pixels or the labels, and not with where they are stored."""
    _rows: np.ndarray | None = None
    """Which of the stored images belong to the set, if not all."""

    def __len__(self) -> int:
        return len(self._stored if self._rows is None else self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(self._stored[index if self._rows is None else self._rows[index]])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._stored.shape[1:])

    @property
    def channels(self) -> int:
        return self._stored.shape[1]

    def subset(self, chosen: np.ndarray) -> ImageSet:
        """These images, without copying them. Classes that are left empty are dropped."""
        labels, classes = None, self.classes
        if self.labels is not None:
            present, labels = np.unique(self.labels[chosen], return_inverse=True)
            classes = tuple(classes[label] for label in present)
        which = zlib.crc32(chosen.astype("<i8").tobytes())
        fingerprint = f"{len(chosen)} ({which:08x}) of {self.fingerprint}"
        rows = chosen if self._rows is None else self._rows[chosen]
        return ImageSet(self._stored, labels, classes, fingerprint, rows)

    def positions_of(self, names: Iterable[str]) -> list[int]:
        """The labels of these classes."""
        if unknown := [name for name in names if name not in self.classes]:
            raise UserError(f"There is no class '{unknown[0]}' in the images: {self.classes}.")
        return [self.classes.index(name) for name in names]


def open_images(
    path: str | os.PathLike[str] | None = None,
    size: int = 32,
    channels: int | None = 3,
    fit: str = "crop",
    skip_unreadable: bool = False,
) -> ImageSet:
    """Open a folder, zip, .npz, .npy or IDX file; by default, the bundled images.

    The arguments are those of a config's data section. With channels=None, a set that is all
    grey has one channel and any other has three.
    """
    given = {"path": path, "size": size, "channels": channels, "fit": fit}
    data = from_arguments(DataConfig, "open_images", given)
    location = data.path or BUNDLED
    if not location.exists():
        raise UserError(f"data.path {location} does not exist.")
    target = Target(data.size, data.channels or 3, data.fit)
    index, pixels = decoded(location, target)
    _report(location, index, skip_unreadable)
    labels = None if index["labels"] is None else np.array(index["labels"], np.int32)
    grey = data.channels is None and index["grey"]
    fingerprint = index["fingerprints"][grey or target.channels == 1]
    return ImageSet(pixels[:, :1] if grey else pixels, labels, tuple(index["classes"]), fingerprint)


def read_picture(path: Path, size: int, channels: int, fit: str = "crop") -> np.ndarray:
    """The one file that a command's `image` key names, as uint8 (C, H, W)."""
    try:
        with path.open("rb") as file:
            return decode(file, Target(size, channels, fit))
    except DECODING_ERRORS as error:
        raise UserError(f"Cannot read image={path}: {error}.") from error


def open_data(data: DataConfig) -> ImageSet:
    """`open_images` for a trainer, which says what it found."""
    if data.synthetic:
        shape = (data.synthetic, data.channels or 3, data.size, data.size)
        noise = random_stream(0, "synthetic images").integers(256, size=shape, dtype=np.uint8)
        images = ImageSet(noise, None, (), "synthetic")
    else:
        images = open_images(data.path, data.size, data.channels, data.fit, data.skip_unreadable)
    if wanted := images.positions_of(data.classes):
        images = images.subset(np.flatnonzero(np.isin(np.asarray(images.labels), wanted)))
    if data.limit is not None and data.limit < len(images):
        shuffled = random_stream(0, "data.limit").permutation(len(images))
        images = images.subset(np.sort(shuffled[: data.limit]))
    colour = {1: "grey", 3: "colour", 4: "colour with transparency"}[images.channels]
    classes = f", {len(images.classes)} classes" if len(images.classes) > 1 else ""
    say(f"Data: {len(images):,} images, {data.size} px, {colour}{classes}.")
    return images


def _report(location: Path, index: dict[str, Any], skip_unreadable: bool) -> None:
    if unreadable := index["unreadable"]:
        listing = "".join(f"\n  {name}: {reason}" for name, reason in unreadable)
        problem = f"{len(unreadable)} of the files in {location} cannot be read:{listing}"
        if not index["count"]:
            raise UserError(f"{problem}\nThat leaves no images.")
        if not skip_unreadable:
            raise UserError(f"{problem}\nRemove them, or set data.skip_unreadable=true.")
        warn(f"{problem}\nThey are left out.")
    for note in index["notes"]:
        warn(note)
