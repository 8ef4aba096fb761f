"""A set of images from any path, and the part of it that a config asks for."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Callable

import numpy as np

from nnabla_core.config import from_arguments
from nnabla_core.data.config import DataConfig
from nnabla_core.data.decoding import DECODING_ERRORS, all_values, decode
from nnabla_core.data.formats.choosing import open_listing
from nnabla_core.data.formats.splits import MissingSplit
from nnabla_core.data.in_memory import is_stored_copy
from nnabla_core.data.labels import column_named, positions_named
from nnabla_core.data.listing import Item, Listing, Reading
from nnabla_core.data.names import split_in
from nnabla_core.data.pixel_cache import Index, cached_pixels, image_shape
from nnabla_core.data.values import Scale
from nnabla_core.errors import UserError
from nnabla_core.graph.seeds import random_stream
from nnabla_core.io.cache import mark_used
from nnabla_core.io.outputs import note_input
from nnabla_core.io.progress import say, warn

BUNDLED = Path(__file__).parent / "bundled" / "fashion_mnist_5000.npz"


@dataclass(frozen=True, eq=False, repr=False)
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
    config: DataConfig | None = None
    """The settings with which the images were read; None for synthetic ones."""
    _index: Index | None = None

    def __repr__(self) -> str:
        return f"ImageSet(shape={self.shape}, classes={self.classes})"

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

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The stored values that became black and white, if one range served all that need any."""
        ranges = [] if self._index is None else self._index.value_ranges
        return ranges[0] if len(ranges) == 1 else None

    @cached_property
    def names(self) -> list[str] | None:
        """Each picture's path in its folder or archive; None for rows of arrays and tables."""
        if self.config is None:
            return None
        with self._listing() as (listing, positions):
            return None if listing.names is None else [listing.names[p] for p in positions]

    def column(self, name: str) -> list[Any]:
        """Each image's value in a column of its table or list, or None where it has none.

        The text of the files beside the pictures is the column of their ending, such as txt.
        """
        return self.table([name])[name]

    def table(self, names: Sequence[str] | None = None) -> dict[str, list[Any]]:
        """Several columns, by default all. A name may differ from a column's in case and spaces."""
        table = {}
        with self._listing() as (listing, positions):
            for name in listing.columns if names is None else names:
                column = name if name in listing.columns else column_named(listing.columns, [name])
                if column is None:
                    found = list(listing.columns) or "none: see metadata.csv in docs/data.md"
                    raise UserError(f"The images have no column '{name}', but {found}.")
                values = listing.columns[column]()
                table[name] = [values[position] for position in positions]
        return table

    def name_of(self, index: int) -> str:
        """An image's name, for a message."""
        return f"row {index}" if self.names is None else self.names[index]

    def read_again(self, changes: Mapping[str, Any]) -> ImageSet:
        """The same files, decoded with other keys of the data section, such as another size."""
        if self.config is None:
            raise UserError("Synthetic images have no files. Set data.synthetic=0.")
        return self.same_rows_of(load_images(self.config.changed({**changes, "limit": None})))

    def same_rows_of(self, others: ImageSet) -> ImageSet:
        """Of a set with a row for each image of these files, the rows of the images in this set."""
        index = self._index
        if index is not None and index.positions and len(others) == index.listed:
            others = others.subset(np.array(index.positions))
        is_whole = self._rows is None or len(others) != len(self._stored)
        return others if is_whole else others.subset(np.asarray(self._rows))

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
        return replace(self, labels=labels, classes=classes, fingerprint=fingerprint, _rows=rows)

    def relabelled(self, labels: Sequence[int] | None, classes: Sequence[str] = ()) -> ImageSet:
        """The same images with other labels, or with none."""
        present = None if self.labels is None else self.labels.tolist()
        if (present, self.classes) == (labels, tuple(classes)):
            return self
        which = zlib.crc32(json.dumps([labels, classes]).encode())
        fingerprint = f"relabelled ({which:08x}) {self.fingerprint}"
        array = None if labels is None else np.array(labels, np.int32)
        return replace(self, labels=array, classes=tuple(classes), fingerprint=fingerprint)

    def positions_of(self, names: Iterable[str]) -> list[int]:
        """The labels of these classes."""
        return positions_named(names, self.classes)

    @contextmanager
    def _listing(self) -> Iterator[tuple[Listing, np.ndarray]]:
        """The listing, and these images' positions in it. It is read again, to spare memory."""
        if self.config is None or self.config.path is None or self._index is None:
            raise UserError("Synthetic images have no columns. Set data.synthetic=0.")
        with open_listing(self.config.path, Reading(self.config)) as listing:
            if listing.size != self._index.listed:
                raise UserError(f"{self.config.path} has changed since it was opened.")
            positions = np.array(self._index.positions or range(listing.size))
            yield listing, positions if self._rows is None else positions[self._rows]


_Loader = Callable[[DataConfig], ImageSet]
_LOADER: ContextVar[_Loader | None] = ContextVar("loader", default=None)


@contextmanager
def loading_through(loader: _Loader) -> Iterator[None]:
    """Let `loader` stand in for `load_images` inside, so that a resumed run keeps its classes."""
    token = _LOADER.set(loader)
    try:
        yield
    finally:
        _LOADER.reset(token)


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
    }
    images, notices = _open(from_arguments(DataConfig, "open_images", given))
    for notice in notices:
        say(notice)
    return images


def open_data(data: DataConfig, must_apply: bool = True) -> ImageSet:
    """Open the images that a config's data section asks for, and say what was found.

    With `must_apply`, a split or a column that the files do not have is an error.
    """
    images, notices = (_synthetic(data), []) if data.synthetic else _open(data, must_apply)
    colour = {1: "grey", 3: "colour", 4: "colour with transparency"}[images.channels]
    classes = f", {len(images.classes)} classes" if len(images.classes) > 1 else ""
    say(f"Data: {len(images):,} images, {data.size_text}, {colour}{classes}.")
    for notice in notices:
        say(f"  {notice}")
    return images


def open_held_out(trained: ImageSet, limit: int) -> ImageSet | None:
    """Up to `limit` images of the validation or test split beside `trained`, if there is one."""
    data = trained.config
    if data is None or trained._index is None or "split" not in trained._index.used_keys:
        return None
    version, slash, split = (data.split or "train").rpartition("/")
    if split_in(split)[0] != "train":
        return None
    for other in ("validation", "test"):
        keys = {"split": version + slash + other, "channels": trained.channels, "limit": limit}
        with suppress(MissingSplit):
            images = load_images(data.model_copy(update=keys))
            # A set with one split only, whatever its name, is the one that is trained on.
            return None if _whole_fingerprint(images) == _whole_fingerprint(trained) else images
    return None


def _whole_fingerprint(images: ImageSet) -> str | None:
    return None if images._index is None else images._index.fingerprint


def read_picture(
    path: Path, size: int | tuple[int, int], channels: int, fit: str = "crop"
) -> np.ndarray:
    """The one picture file that a command's `image` key names, as uint8 (C, H, W)."""
    note_input(path, "a given image")
    given = {"path": path, "size": size, "channels": channels, "fit": fit}
    config = from_arguments(DataConfig, "read_picture", given)
    item = Item(0, path.name, lambda: path.open("rb"))
    try:
        return decode(item.content, config, Scale(config, lambda: all_values([item]))).pixels
    except DECODING_ERRORS as error:
        raise UserError(f"Cannot read image={path}: {str(error).rstrip('.')}.") from error


def first_size(data: DataConfig) -> tuple[int, int]:
    """(height, width) of the first readable picture at data.path, as it is stored."""
    assert data.path is not None
    with open_listing(data.path, Reading(data)) as listing:
        for item in listing.items():
            with suppress(*DECODING_ERRORS):  # opening the set reports it
                scale = Scale(data, partial(all_values, [item]))
                width, height = decode(item.content, data, scale).stored_size
                return height, width
    return data.height, data.width


def load_images(data: DataConfig) -> ImageSet:
    """The images that a config's data section asks for, from the cache. Prints no findings."""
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
    config = data.model_copy(update={"path": path})
    index, pixels = cached_pixels(config)
    if index.count == 0:
        raise UserError(f"{_unreadable(index, path)}\nThat leaves no images.")
    if index.unreadable and not data.skip_unreadable:
        remedy = "Remove them, or set data.skip_unreadable=true."
        raise UserError(f"{_unreadable(index, path)}\n{remedy}")
    if data.channels is None and index.is_grey:
        pixels = pixels[:, :1]
    fingerprint = index.grey_fingerprint if pixels.shape[1] == 1 else index.fingerprint
    labels = None if index.labels is None else np.array(index.labels, np.int32)
    images = ImageSet(pixels, labels, tuple(index.classes), fingerprint, None, config, index)
    return limited(images, data.limit)


def limited(images: ImageSet, limit: int | None) -> ImageSet:
    """At most `limit` of the images, picked at random but always the same."""
    if limit is None or limit >= len(images):
        return images
    shuffled = random_stream(0, "data.limit").permutation(len(images))
    return images.subset(np.sort(shuffled[:limit]))


def _open(data: DataConfig, must_apply: bool = True) -> tuple[ImageSet, list[str]]:
    """The images, and what to tell the user about how they were read."""
    loader = _LOADER.get()
    images = (loader or load_images)(data)
    index = images._index
    assert index is not None
    path = data.path or BUNDLED
    if must_apply and loader is None:
        _refuse_unused_keys(data, index.used_keys, path)
    if index.unreadable:
        warn(f"{_unreadable(index, path)}\nThey are left out.")
    for warning in index.warnings:
        warn(warning)
    return images, index.notices


def _refuse_unused_keys(data: DataConfig, used_keys: list[str], path: Path) -> None:
    """Or data.split=test would score a model on its training images."""
    always_true = {
        "split": ("all", "train", split_in(path.name)[0], path.name),
        "labels": ("none", "folders"),
        "image_column": ("all",),
    }
    for key, values in always_true.items():
        given = getattr(data, key)
        if given is not None and given not in values and key not in used_keys:
            kind = "splits" if key == "split" else "such column"
            raise UserError(f"data.{key} is '{given}', but {path} has no {kind}. Leave it out.")


def _unreadable(index: Index, path: Path) -> str:
    heading = f"{len(index.unreadable)} of the images in {path} cannot be read:"
    return "\n  ".join([heading, *index.unreadable])


def _synthetic(data: DataConfig) -> ImageSet:
    if data.classes:
        raise UserError("Synthetic images have no classes. Leave out data.classes.")
    shape = (data.synthetic, *image_shape(data))
    noise = random_stream(0, "synthetic images").integers(256, size=shape, dtype=np.uint8)
    return limited(ImageSet(noise, None, (), "synthetic"), data.limit)
