"""Decode a source once, into a file of pixels and an index, and notice when it changes."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from nnabla_core.cache import cache_folder
from nnabla_core.data import array_files, picture_files
from nnabla_core.data.decoding import Target
from nnabla_core.data.source import Source, Unreadable
from nnabla_core.errors import UserError
from nnabla_core.files import atomically, write_text
from nnabla_core.progress import progress

_DECODER_VERSION = 1  # raise it when decoding changes, so that old caches are not used


def decoded(location: Path, target: Target) -> tuple[dict[str, Any], np.ndarray]:
    """(the index, the pixels as a memory map). The index names the files that were left out."""
    identity = hashlib.sha256(os.fsencode(f"{location}{target}")).hexdigest()[:32]
    entry = cache_folder("images") / identity
    with filelock.FileLock(entry.with_suffix(".lock")):
        index = _cached_index(location, target, entry)
        shape = (index["count"], target.channels, target.size, target.size)
        if not index["count"]:  # an empty file cannot be mapped
            return index, np.zeros(shape, np.uint8)
        return index, np.memmap(entry.with_suffix(".pixels"), np.uint8, "r", shape=shape)


def _cached_index(location: Path, target: Target, entry: Path) -> dict[str, Any]:
    index_path, pixels_path = entry.with_suffix(".json"), entry.with_suffix(".pixels")
    signature = _signature(location)
    if index_path.exists() and pixels_path.exists():
        index = json.loads(index_path.read_text())
        if (index["signature"], index["bytes"]) == (signature, pixels_path.stat().st_size):
            return dict(index)
    index_path.unlink(missing_ok=True)
    with _opened(location) as source, atomically(pixels_path) as partial:
        index = {"signature": signature, **_decode(source, target, partial)}
    write_text(index_path, json.dumps(index))
    return index


def _signature(location: Path) -> str:
    """Changes whenever a file is added, removed, renamed or written to."""
    if location.is_dir():
        paths = [location / name for name in picture_files.list_folder(location)]
    else:
        paths = [location, array_files.idx_labels_path(location) or location]
    digest = hashlib.sha256(str(_DECODER_VERSION).encode())
    for path in paths:
        digest.update(os.fsencode(path))
        if picture_files.is_picture(path.name) or not location.is_dir():
            stat = path.stat() if path.exists() else path.lstat()
            digest.update(f":{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns};".encode())
    return digest.hexdigest()


@contextmanager
def _opened(path: Path) -> Iterator[Source]:
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            yield picture_files.folder_source(path)
        elif suffix == ".npy":
            yield array_files.npy_source(path)
        elif suffix in (".npz", ".zip"):
            reader = array_files.npz_source if suffix == ".npz" else picture_files.zip_source
            with zipfile.ZipFile(path) as archive:
                yield reader(path, archive)
        else:
            yield array_files.idx_source(path)
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read data.path {path}: {error}.") from error


def _decode(source: Source, target: Target, path: Path) -> dict[str, Any]:
    needed = source.count * target.channels * target.size**2
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise UserError(
            f"{source.count:,} decoded images need {needed / 2**30:.1f} GiB in {path.parent}, and "
            f"{free / 2**30:.1f} GiB is free. Set NNABLA_LAB_CACHE, or lower data.size."
        )
    kept, unreadable, grey = [], [], target.channels <= 3
    digests = hashlib.sha256(), hashlib.sha256()  # of all the channels, and of the first alone
    with path.open("wb") as file:
        for position, image in enumerate(progress(source.decode(target), "Reading", source.count)):
            if isinstance(image, Unreadable):
                unreadable.append(image)
                continue
            file.write(content := image.tobytes())
            digests[0].update(content)
            digests[1].update(content[: target.size**2])
            grey = grey and bool((image == image[0]).all())
            kept.append(position)
    labels, classes = None, []
    if source.labels is not None:  # a class may have lost all its images
        present, renumbered = np.unique(source.labels[kept], return_inverse=True)
        labels, classes = renumbered.tolist(), [source.classes[label] for label in present]
    for digest in digests:
        digest.update(json.dumps(labels).encode())
    return {
        "count": len(kept),
        "bytes": path.stat().st_size,
        "grey": grey,
        "labels": labels,
        "classes": classes,
        "fingerprints": [f"{len(kept)} images, sha256 {d.hexdigest()[:16]}" for d in digests],
        "unreadable": unreadable,
        "notes": source.notes,
    }
