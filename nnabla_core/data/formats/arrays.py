"""Images stored as one array: .npy, .npz and IDX. They are read one image at a time."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnabla_core.data.formats.splits import chosen_by_split
from nnabla_core.data.labels import label_column, labels_from
from nnabla_core.data.listing import Item, Listing, Opener, Reading
from nnabla_core.data.names import split_in
from nnabla_core.errors import UserError
from nnabla_core.io.pictures import MAX_PIXELS

MAX_WHOLE_BYTES = 2**30
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IMAGE_NAMES = ("images", "x", "x_train", "train_images", "imgs", "data", "arr_0")
_LABEL_NAMES = ("labels", "y", "y_train", "train_labels", "targets", "arr_1")
_SPLIT_ARRAY = re.compile(r"x_(train|val\w*|test)|(train|val\w*|test)_images")  # Keras, MedMNIST


@dataclass(frozen=True)
class _Stored:
    """An array in a file that may be compressed."""

    name: str
    open: Opener
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    def rows(self) -> Iterator[np.ndarray]:
        """The array's parts along the first axis."""
        if self.fortran:  # its rows are not contiguous
            yield from self.whole()
            return
        with self.open() as file:
            file.seek(self.offset)
            for _ in range(self.shape[0]):
                yield self._read(file, self.shape[1:])

    def whole(self) -> np.ndarray:
        """The whole array, in memory."""
        with self.open() as file:
            file.seek(self.offset)
            return self._read(file, self.shape)

    def as_list(self) -> list[Any]:
        """The array as a column of a table."""
        return list(self.whole().tolist())

    def _read(self, file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * self.dtype.itemsize
        if size > MAX_WHOLE_BYTES:
            raise UserError(f"{self.name} needs over 1 GiB read at once. Save it in C order.")
        content = file.read(size)
        if len(content) < size:
            raise UserError(f"{self.name} is cut short: its header promises {self.shape}.")
        return np.frombuffer(content, self.dtype).reshape(shape, order="F" if self.fortran else "C")


def npy_listing(path: Path, reading: Reading) -> Listing:
    """The images of an .npy file, which has no labels."""
    return _listing(_npy(str(path), lambda: path.open("rb")), reading)


def npz_listing(path: Path, archive: zipfile.ZipFile, reading: Reading) -> Listing:
    """The images of an .npz file, with its labels, their names and any further columns."""
    members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    def first_of(*names: str) -> _Stored | None:
        name = next((members[name] for name in names if name in members), None)
        return _npy(f"{name} in {path}", lambda: archive.open(name)) if name else None

    image_names = list(members) if len(members) == 1 else list(_IMAGE_NAMES)
    label_names = list(_LABEL_NAMES)
    of_split = _array_of_split(list(members), reading)
    if of_split is not None:
        image_names = [of_split]
        label_names = [of_split.replace("x_", "y_").replace("_images", "_labels")]
    images = first_of(*image_names)
    if images is None:
        raise UserError(f"{path} holds {', '.join(members)}. Name the image array 'images'.")
    listing = _listing(images, reading, first_of(*label_names), first_of("classes"))
    columns = {}
    for name in sorted(members.keys() - {*_LABEL_NAMES, *label_names, "classes"}):
        with suppress(UserError, ValueError):  # an array of objects, or another file, is no column
            array = first_of(name)
            if array is not None and array.shape[:1] == (listing.size,) and len(array.shape) <= 2:
                columns[name] = array.as_list
    return listing._replace(columns={**listing.columns, **columns})


def _array_of_split(names: list[str], reading: Reading) -> str | None:
    """The wanted one among arrays such as x_train and x_test; None if there are no splits."""
    arrays = [name for name in names if _SPLIT_ARRAY.fullmatch(name)]
    if len(arrays) < 2:
        return None
    chosen = chosen_by_split([split_in(name)[0] for name in arrays], reading)
    if len(chosen) > 1:
        raise UserError(
            f"{reading.config.path} holds {', '.join(arrays)}. Set data.split to one of them."
        )
    return arrays[chosen[0]]


def idx_listing(path: Path, reading: Reading) -> Listing:
    """The images of an IDX file, MNIST's format, with the labels in the file beside it."""
    labels = idx_labels_path(path)
    return _listing(_idx(path), reading, None if labels is None else _idx(labels))


def idx_labels_path(path: Path) -> Path | None:
    """The labels of an IDX file: train-labels-idx1-ubyte for train-images-idx3-ubyte."""
    name = re.sub(r"images(.)idx\d", r"labels\1idx1", path.name.removesuffix(".gz"))
    if "images" not in path.name or "labels" not in name:
        return None
    return next(filter(Path.is_file, [path.with_name(name), path.with_name(f"{name}.gz")]), None)


def _npy(name: str, open_file: Opener) -> _Stored:
    npy = np.lib.format
    with open_file() as file:
        first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, fortran, dtype = header(file)
        if dtype.hasobject:
            raise UserError(f"{name} holds Python objects, which are not read. Save plain numbers.")
        return _Stored(name, open_file, file.tell(), shape, dtype, fortran)


def _idx(path: Path) -> _Stored:
    def open_file() -> Any:
        with path.open("rb") as file:
            compressed = file.read(2) == b"\x1f\x8b"
        return gzip.open(path) if compressed else path.open("rb")

    with open_file() as file:
        magic = file.read(4)
        lengths = file.read(4 * magic[3]) if len(magic) == 4 else b""
    if not lengths or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
        raise UserError(
            f"{path} is not a folder, a picture, a zip or tar archive, or a Parquet, Arrow, "
            "CIFAR, .npz, .npy or IDX file."
        )
    if len(lengths) < 4 * magic[3]:
        raise UserError(f"{path} is cut short inside its header.")
    shape = struct.unpack(f">{magic[3]}I", lengths)
    return _Stored(str(path), open_file, 4 + len(lengths), shape, np.dtype(_IDX_TYPES[magic[2]]))


def _listing(
    images: _Stored, reading: Reading, labels: _Stored | None = None, names: _Stored | None = None
) -> Listing:
    channels_first = _has_channels_first(images)

    def items() -> Iterator[Item]:
        for position, row in enumerate(images.rows()):
            values = np.moveaxis(row, 0, -1) if channels_first else row
            yield Item(position, f"image {position}", values)

    count = images.shape[0]
    if labels is None:
        return Listing(count, items)
    if labels.shape[:1] != (count,):
        raise UserError(f"{labels.name} has shape {labels.shape}; give {count} labels, one each.")
    columns = {"labels": labels.as_list}
    are_masks = len(labels.shape) > 2
    if are_masks or label_column(columns, labels.name, reading) is None:
        return Listing(count, items, columns=columns)
    classes = [] if names is None else names.whole().astype(str).tolist()
    found = labels_from(columns["labels"](), "labels", reading, classes)
    return Listing(count, items, found, columns=columns)


def _has_channels_first(images: _Stored) -> bool:
    """Whether the channels come before height and width. Any other layout is refused."""
    shape = images.shape
    channels_last = len(shape) == 3 or (len(shape) == 4 and shape[3] <= 4)
    channels_first = len(shape) == 4 and shape[1] <= 4
    if not (channels_last or channels_first) or min(shape) < 1 or images.dtype.kind not in "buif":
        raise UserError(
            f"{images.name} is {images.dtype} of shape {shape}. Images must be numbers of shape "
            "(N, H, W), (N, H, W, C) or (N, C, H, W), with 1 to 4 channels."
        )
    if len(shape) == 3 and shape[2] == 3 and shape[1] > 4:
        raise UserError(
            f"{images.name} has shape {shape}, like one colour image. A set is (N, H, W, 3)."
        )
    if math.prod(shape[1:]) > MAX_PIXELS:
        raise UserError(f"Each image in {images.name} has more than {MAX_PIXELS:,} values.")
    return not channels_last
