"""Decode a listing's images once into a file of pixels, and again when their files change."""

from __future__ import annotations

import hashlib
import json
import math
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from nnabla_core.data.config import DataConfig
from nnabla_core.data.decoding import DECODING_ERRORS, Decoded, all_values, decode, reads_heic
from nnabla_core.data.formats.choosing import files_at, may_be_read, open_listing
from nnabla_core.data.in_memory import is_stored_copy
from nnabla_core.data.labels import chosen_images
from nnabla_core.data.listing import Item, Listing, Reading
from nnabla_core.data.values import Scale
from nnabla_core.errors import UserError
from nnabla_core.io.cache import cache_folder, mark_used, trim_caches
from nnabla_core.io.files import atomically, write_text
from nnabla_core.io.progress import progress, waiting

_DECODER_VERSION = 6  # raise it when decoding changes, so that old caches are not used
_READING_KEYS = ("path", "fit", "split", "labels", "image_column", "value_range", "classes")
_CHECKED_BYTES = 256 * 2**20  # beyond these, a start would wait for the checksum
_FIT_VERBS = {"crop": "cropped to their centre", "pad": "padded", "stretch": "stretched"}


@dataclass
class Index:
    """What a file of pixels holds, and what the user is told about how they were read."""

    count: int
    listed: int
    """The size of the listing, with the images that were not chosen or not readable."""
    positions: list[int] | None
    """Each image's position in the listing, unless all are there."""
    is_grey: bool
    labels: list[int] | None
    classes: list[str]
    fingerprint: str
    grey_fingerprint: str
    """The fingerprint of the first channel alone."""
    unreadable: list[str]
    notices: list[str]
    warnings: list[str]
    used_keys: list[str]
    named_files: list[str]
    value_ranges: list[tuple[float, float]]
    """(black, white) of the float images and of the deep ones, where there are any."""


def image_shape(config: DataConfig) -> tuple[int, int, int]:
    """(C, H, W) of an image in the file. Whether a set is grey is known only afterwards."""
    return config.channels or 3, config.height, config.width


def cached_pixels(config: DataConfig) -> tuple[Index, np.ndarray]:
    """The index of the images at config.path, and a memory map of them, uint8 (N, C, H, W)."""
    assert config.path is not None
    settings = [image_shape(config), config.resample, config.half]
    settings += [getattr(config, key) for key in _READING_KEYS]
    entry = cache_folder("images") / hashlib.sha256(ascii(settings).encode()).hexdigest()[:32]
    pixels_path = entry.with_suffix(".pixels")
    index_path = entry.with_suffix(".json")
    with waiting(f"Opening {config.path}"), filelock.FileLock(entry.with_suffix(".lock")):
        signature = _signature(config.path)
        index = _intact_index(index_path, pixels_path, signature)
        if index is None:
            reading = Reading(config)
            with open_listing(config.path, reading) as listing, atomically(pixels_path) as partial:
                index = _write_pixels(listing, reading, partial)
            text = json.dumps(vars(index))
            checksum = _checksum(signature, text.encode(), pixels_path)
            write_text(index_path, f"{checksum}\n{_stamps(index.named_files)}\n{text}")
            trim_caches()
        mark_used(index_path)
        shape = (index.count, *image_shape(config))
        if index.count == 0:  # an empty file cannot be mapped
            return index, np.zeros(shape, np.uint8)
        return index, np.memmap(pixels_path, np.uint8, "r", shape=shape)


def _intact_index(index_path: Path, pixels_path: Path, signature: str) -> Index | None:
    """None if the entry is missing, damaged, or made from files that have changed since."""
    if not (index_path.is_file() and pixels_path.is_file()):
        return None
    checksum, _, rest = index_path.read_bytes().partition(b"\n")
    stamps, _, text = rest.partition(b"\n")
    if checksum != _checksum(signature, text, pixels_path).encode():
        return None
    index = Index(**json.loads(text))
    return index if stamps == _stamps(index.named_files).encode() else None


def _checksum(signature: str, index_text: bytes, pixels_path: Path) -> str:
    stat = pixels_path.stat()
    checksum = zlib.crc32(index_text)
    if stat.st_size:
        checksum = zlib.crc32(np.memmap(pixels_path, mode="r")[:_CHECKED_BYTES].data, checksum)
    return f"{signature} {stat.st_size} {stat.st_mtime_ns} {checksum}"


def _signature(location: Path) -> str:
    """Changes whenever a file is added, removed, renamed or written to."""
    paths = files_at(location)
    read = [path for path in paths if may_be_read(path.name)] if location.is_dir() else paths
    names = hashlib.sha256(b"\0".join(map(os.fsencode, paths))).hexdigest()
    return f"{_DECODER_VERSION} {reads_heic()} {names} {_stamps(read)}"


def _stamps(paths: Iterable[Path | str]) -> str:
    """A digest of the files' sizes and times."""
    digest = hashlib.sha256()
    for path in map(Path, paths):
        stat = path.stat() if path.exists() else None
        if stat is not None:
            digest.update(f":{stat.st_size}:{stat.st_mtime_ns}".encode())
            if not is_stored_copy(path):  # whose change time moves whenever it is marked as used
                digest.update(f":{stat.st_ctime_ns}".encode())
    return digest.hexdigest()


def _write_pixels(listing: Listing, reading: Reading, path: Path) -> Index:
    """Write the readable ones of the chosen images to `path`, one after another."""
    shape = image_shape(reading.config)
    if listing.labels is None:  # a header may promise too many images even to make a mask of
        _check_space(listing.size, shape, path.parent)
    chosen, listed_labels = chosen_images(listing, reading)
    _check_space(int(chosen.sum()), shape, path.parent)
    readable, unreadable = _decode_in_place(listing, chosen, reading, path)
    _close_gaps(path, np.flatnonzero(readable[chosen]), math.prod(shape))
    kept = np.flatnonzero(readable)

    labels = None
    classes = []
    if listed_labels is not None:  # a class may have lost all its images
        present, renumbered = np.unique(listed_labels.positions[kept], return_inverse=True)
        labels = renumbered.tolist()
        classes = [listed_labels.classes[label] for label in present]

    fingerprint, grey_fingerprint, is_grey = _fingerprints(path, len(kept), shape, labels)
    return Index(
        count=len(kept),
        listed=listing.size,
        positions=None if len(kept) == listing.size else kept.tolist(),
        is_grey=is_grey,
        labels=labels,
        classes=classes,
        fingerprint=fingerprint,
        grey_fingerprint=grey_fingerprint,
        unreadable=unreadable,
        notices=reading.notices,
        warnings=reading.warnings,
        used_keys=sorted(reading.used_keys),
        named_files=sorted(set(reading.named_files)),
        value_ranges=reading.value_ranges,
    )


def _decode_in_place(
    listing: Listing, chosen: np.ndarray, reading: Reading, path: Path
) -> tuple[np.ndarray, list[str]]:
    """Write each chosen image at its place. Returns which were readable, and why not others."""

    def items(label: str) -> Iterator[Item]:
        wanted = (item for item in listing.items() if chosen[item.position])
        return progress(wanted, label, int(chosen.sum()))

    scale = Scale(reading.config, lambda: all_values(items("Measuring")))
    losses = _Losses(reading.config)
    places = np.cumsum(chosen) - 1
    readable = np.zeros(listing.size, bool)
    unreadable = []
    with path.open("wb") as file:
        for item in items("Reading"):
            try:
                image = decode(item.content, reading.config, scale)
            except UserError:  # about the whole set
                raise
            except DECODING_ERRORS as error:
                reason = getattr(error, "strerror", None) or str(error).strip()
                unreadable.append(f"{item.name}: {reason}")
                continue
            file.seek(int(places[item.position]) * image.pixels.size)
            file.write(image.pixels.tobytes())
            readable[item.position] = True
            losses.add(image)
    reading.value_ranges += scale.ranges.values()
    reading.notices += [*scale.notices, *losses.notices(int(readable.sum()))]
    return readable, unreadable


def _close_gaps(path: Path, kept: np.ndarray, image_bytes: int) -> None:
    """Move the images at the positions `kept` forward, over the places of unreadable ones."""
    with path.open("r+b") as file:
        for place, position in enumerate(kept.tolist()):
            if place != position:
                file.seek(position * image_bytes)
                content = file.read(image_bytes)
                file.seek(place * image_bytes)
                file.write(content)
    os.truncate(path, len(kept) * image_bytes)


def _fingerprints(
    path: Path, count: int, shape: tuple[int, int, int], labels: list[int] | None
) -> tuple[str, str, bool]:
    """The fingerprints of all channels and of the first, and whether the others repeat it."""
    channels, height, width = shape
    all_digest = hashlib.sha256()
    first_digest = hashlib.sha256()
    is_grey = channels <= 3
    with path.open("rb") as file:
        for _ in range(count):
            content = file.read(channels * height * width)
            first_channel = content[: height * width]
            all_digest.update(content)
            first_digest.update(first_channel)
            is_grey = is_grey and content == first_channel * channels

    def finished(digest: Any) -> str:
        digest.update(json.dumps(labels).encode())
        return f"{count} images, checksum {digest.hexdigest()[:16]}"

    return finished(all_digest), finished(first_digest), is_grey


def _check_space(count: int, shape: tuple[int, ...], folder: Path) -> None:
    needed = count * math.prod(shape)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{count:,} decoded images need {needed / 2**30:.1f} GiB in {folder}, and "
            f"{free / 2**30:.1f} GiB is free. Set NNABLA_LAB_CACHE, or lower data.size."
        )


class _Losses:
    """Counts the images that lose something on their way to the wanted size and channels."""

    def __init__(self, config: DataConfig) -> None:
        self._config = config
        self._shrunk = 0
        self._other_shape = 0
        self._transparent = 0
        self._with_band = 0
        self._largest = (0, 0)

    def add(self, image: Decoded) -> None:
        """Count one image."""
        config = self._config
        width, height = image.stored_size
        ratios = (width / config.width, height / config.height)
        reduction = min(ratios) if config.fit == "crop" else max(ratios)
        if reduction > 1:
            self._shrunk += 1
            self._largest = max(self._largest, image.stored_size, key=math.prod)
        if width * config.height != height * config.width:
            self._other_shape += 1
        self._transparent += image.lost_transparency
        self._with_band += image.lost_band

    def notices(self, total: int) -> list[str]:
        """A sentence for each kind of loss, with the key that avoids it."""
        config = self._config
        largest = f"{self._largest[0]}x{self._largest[1]}"
        shape = "not square" if config.height == config.width else "of another shape"
        changes = [
            (self._shrunk, f"shrunk to {config.size_text}, from up to {largest} (data.size)"),
            (self._other_shape, f"{shape}, and are {_FIT_VERBS[config.fit]} (data.fit)"),
            (self._transparent, "put on white, and lose their transparency (data.channels=4)"),
            (self._with_band, "read without their extra band (data.channels=4)"),
        ]
        return [f"{count:,} of {total:,} images are {what}." for count, what in changes if count]
