"""A set of images from any source, and the part of it that a config asks for."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config.building import from_arguments
from nnabla_core.data.config import DataConfig
from nnabla_core.data.decoding import DECODING_ERRORS, all_deep_values, decode
from nnabla_core.data.depth import Scale
from nnabla_core.data.formats.choosing import open_source
from nnabla_core.data.in_memory import is_stored_copy
from nnabla_core.data.pixel_cache import cached_pixels
from nnabla_core.data.pixel_file import Index, image_shape
from nnabla_core.data.source import Item, Reading
from nnabla_core.errors import UserError
from nnabla_core.graph.seeds import random_stream
from nnabla_core.io.cache import mark_used
from nnabla_core.io.outputs import note_input
from nnabla_core.io.pictures import has_picture_suffix
from nnabla_core.io.progress import say, warn

BUNDLED = Path(__file__).parent / "bundled" / "fashion_mnist_5000.npz"


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A set of images. `images[i]` is uint8 (C, H, W), and an array of indices gives a batch."""

    _stored: np.ndarray
    labels: np.ndarray | None
    """For each image, its position in `classes`."""
    classes: tuple[str, ...]
    fingerprint: str
    """Changes with the pixels or the labels, and not with where they are stored."""
    _rows: np.ndarray | None = None
    """Which of the stored images belong to the set, if not all."""
    _config: DataConfig | None = None

    @property
    def names(self) -> list[str] | None:
        """Each picture's file name; None for the rows of an array or a table."""
        if self._config is None or self._config.path is None:
            return None
        with open_source(self._config.path, Reading(self._config)) as source:
            items = sorted(source.items(), key=lambda item: item.position)
        names = [item.name for item in items]
        if not has_picture_suffix(names[0]):
            return None
        return names if self._rows is None else [names[row] for row in self._rows]

    def __len__(self) -> int:
        return len(self._stored if self._rows is None else self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(self._stored[index if self._rows is None else self._rows[index]])

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, C, H, W)."""
        return (len(self), *self._stored.shape[1:])

    @property
    def channels(self) -> int:
        """1 for grey, 3 for colour, 4 for colour with transparency."""
        return self._stored.shape[1]

    def subset(self, chosen: np.ndarray) -> ImageSet:
        """These images, without copying them. Classes that are left empty are dropped."""
        labels = None
        classes = self.classes
        if self.labels is not None:
            present, labels = np.unique(self.labels[chosen], return_inverse=True)
            classes = tuple(classes[label] for label in present)
        which = zlib.crc32(chosen.astype("<i8").tobytes())
        fingerprint = f"{len(chosen)} ({which:08x}) of {self.fingerprint}"
        rows = chosen if self._rows is None else self._rows[chosen]
        return ImageSet(self._stored, labels, classes, fingerprint, rows, self._config)

    def positions_of(self, names: Iterable[str]) -> list[int]:
        """The labels of these classes."""
        names = list(names)
        unknown = [name for name in names if name not in self.classes]
        if unknown:
            raise UserError(f"There is no class '{unknown[0]}' in the images: {self.classes}.")
        return [self.classes.index(name) for name in names]


def open_images(
    path: Any = None,
    size: int | tuple[int, int] = 32,
    channels: int | None = 3,
    fit: str = "crop",
    skip_unreadable: bool = False,
    *,
    split: str | None = None,
    labels: str | None = None,
    image_column: str | None = None,
    value_range: tuple[float, float] | None = None,
    legacy_reading: bool = False,
) -> ImageSet:
    """Open a folder, an archive, a data file or images in memory; by default, the bundled ones.

    The arguments are those of a config's data section: `size` is a side or (height, width).
    In place of a path, give an array or a list of PIL images, or a pair of that and the labels.
    With channels=None, a set that is all grey has one channel and any other has three.
    """
    given = {
        "path": path,
        "size": size,
        "channels": channels,
        "fit": fit,
        "skip_unreadable": skip_unreadable,
        "split": split,
        "labels": labels,
        "image_column": image_column,
        "value_range": value_range,
        "legacy_reading": legacy_reading,
    }
    images, notices = _open(from_arguments(DataConfig, "open_images", given))
    for notice in notices:
        say(notice)
    return images


def open_data(data: DataConfig) -> ImageSet:
    """Open the images that a config's data section asks for, and say what was found."""
    notices: list[str] = []
    if data.synthetic:
        shape = (data.synthetic, *image_shape(data))
        noise = random_stream(0, "synthetic images").integers(256, size=shape, dtype=np.uint8)
        images = ImageSet(noise, None, (), "synthetic")
    else:
        images, notices = _open(data)
    if data.classes:
        wanted = images.positions_of(data.classes)
        images = images.subset(np.flatnonzero(np.isin(np.asarray(images.labels), wanted)))
    if data.limit is not None and data.limit < len(images):
        shuffled = random_stream(0, "data.limit").permutation(len(images))
        images = images.subset(np.sort(shuffled[: data.limit]))
    colour = {1: "grey", 3: "colour", 4: "colour with transparency"}[images.channels]
    classes = f", {len(images.classes)} classes" if len(images.classes) > 1 else ""
    say(f"Data: {len(images):,} images, {data.size_text}, {colour}{classes}.")
    for notice in notices:
        say(f"  {notice}")
    return images


def read_picture(
    path: Path, size: int | tuple[int, int], channels: int, fit: str = "crop"
) -> np.ndarray:
    """The one picture file that a command's `image` key names, as uint8 (C, H, W)."""
    note_input(path, "a given image")
    given = {"path": path, "size": size, "channels": channels, "fit": fit}
    config = from_arguments(DataConfig, "read_picture", given)
    item = Item(0, path.name, lambda: path.open("rb"))
    scale = Scale(Reading(config), lambda: all_deep_values([item]))
    try:
        return decode(item.content, config, scale).pixels
    except DECODING_ERRORS as error:
        raise UserError(f"Cannot read image={path}: {str(error).rstrip('.')}.") from error


def _open(data: DataConfig) -> tuple[ImageSet, list[str]]:
    """All the images at data.path, and what to tell the user about how they were read."""
    path = data.path or BUNDLED
    if is_stored_copy(path):
        mark_used(path)
        if not path.exists():
            raise UserError(
                f"The images were passed from Python, and their copy {path} has been deleted. "
                "Pass them again as data.path, or give an .npz file that holds them."
            )
    if not path.exists():
        raise UserError(f"data.path {path} does not exist.")
    note_input(path, "the data")
    index, pixels = cached_pixels(data.model_copy(update={"path": path}))
    _report_problems(path, index, data.skip_unreadable)
    if data.channels is None and index.is_grey:
        pixels = pixels[:, :1]
    fingerprint = index.grey_fingerprint if pixels.shape[1] == 1 else index.fingerprint

    labels = None if index.labels is None else np.array(index.labels, np.int32)
    notices = index.notices
    if data.legacy_reading and data.path is not None:
        notices = ["The files are read as in the first release (data.legacy_reading).", *notices]
    return ImageSet(pixels, labels, tuple(index.classes), fingerprint, None, data), notices


def _report_problems(path: Path, index: Index, skip_unreadable: bool) -> None:
    if index.unreadable:
        heading = f"{len(index.unreadable)} of the images in {path} cannot be read:"
        problem = "\n  ".join([heading, *index.unreadable])
        if index.count == 0:
            raise UserError(f"{problem}\nThat leaves no images.")
        if not skip_unreadable:
            raise UserError(f"{problem}\nRemove them, or set data.skip_unreadable=true.")
        warn(f"{problem}\nThey are left out.")
    for warning in index.warnings:
        warn(warning)
