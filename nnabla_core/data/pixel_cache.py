"""Keep decoded images on disk, and decode them again when their files or the copy change."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import filelock
import numpy as np

from nnabla_core.data.config import DataConfig
from nnabla_core.data.decoding import reads_heic
from nnabla_core.data.formats.choosing import files_at, may_be_read, open_listing
from nnabla_core.data.in_memory import is_stored_copy
from nnabla_core.data.listing import Reading
from nnabla_core.data.pixel_file import Index, image_shape, write_pixels
from nnabla_core.io.cache import cache_folder, mark_used, trim_caches
from nnabla_core.io.files import atomically, write_text
from nnabla_core.io.progress import waiting

_DECODER_VERSION = 3  # raise it when decoding changes, so that old caches are not used
_READING_KEYS = ("path", "fit", "split", "labels", "image_column", "value_range", "classes")
_CHECKED_BYTES = 256 * 2**20  # beyond these, a start would wait for the checksum


def cached_pixels(config: DataConfig) -> tuple[Index, np.ndarray]:
    """The index of the images at config.path, and a memory map of them, uint8 (N, C, H, W)."""
    assert config.path is not None
    settings = [image_shape(config), *(getattr(config, key) for key in _READING_KEYS)]
    entry = cache_folder("images") / hashlib.sha256(ascii(settings).encode()).hexdigest()[:32]
    pixels_path = entry.with_suffix(".pixels")
    index_path = entry.with_suffix(".json")
    with waiting(f"Opening {config.path}"), filelock.FileLock(entry.with_suffix(".lock")):
        signature = _signature(config.path)
        index = _intact_index(index_path, pixels_path, signature)
        if index is None:
            reading = Reading(config)
            with open_listing(config.path, reading) as listing, atomically(pixels_path) as partial:
                index = write_pixels(listing, reading, partial)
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
