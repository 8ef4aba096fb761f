"""Images passed from Python. They are written to the cache, so that a config can name them."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nnabla_core.io.cache import cache_folder, mark_used
from nnabla_core.io.files import atomically, save_arrays


def stored_if_images(value: Any) -> Any:
    """The path of a copy of `images` or `(images, labels)`. Any other value is returned as it is.

    The copy is named after its contents, so the same images give the same config.
    """
    is_pair = isinstance(value, (tuple, list)) and len(value) == 2 and _holds_labels(value[1])
    images, labels = value if is_pair else (value, None)
    is_list = isinstance(images, (tuple, list)) and len(images) > 0
    if not _is_array(images[0] if is_list else images):
        return value
    if isinstance(images, Image.Image):
        images = [images]
    if labels is not None:
        labels = np.asarray(labels)
        labels = labels.astype(str) if labels.dtype.hasobject else labels  # as pandas keeps text
    if isinstance(images, (tuple, list)) and isinstance(images[0], Image.Image):
        return _store_pictures(images, labels)
    if is_list and len({np.shape(image) for image in images}) > 1:
        raise ValueError("the arrays differ in shape. Give them as PIL images, which may")
    return _store_arrays(np.asarray(images), labels)


def is_stored_copy(path: Path) -> bool:
    """Whether `stored_if_images` gave this path."""
    return path.parent.name == "arrays" and len(path.stem) == 32


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or isinstance(value, Image.Image)


def _holds_labels(value: Any) -> bool:
    """Tells (images, labels) from a list of two images."""
    if isinstance(value, Image.Image):
        return False
    return value is None or np.ndim(value) == 1 or np.shape(value)[1:] == (1,)


def _store_arrays(images: np.ndarray, labels: np.ndarray | None) -> Path:
    if images.dtype.kind not in "buif":
        raise ValueError(f"the array holds {images.dtype}, and images must be numbers")
    arrays = {"images": images} if labels is None else {"images": images, "labels": labels}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    path = cache_folder("arrays") / f"{digest.hexdigest()[:32]}.npz"
    if not _is_whole(path):
        save_arrays(arrays, path)
    mark_used(path)
    return path


def _store_pictures(pictures: Sequence[Image.Image], labels: np.ndarray | None) -> Path:
    if labels is not None and labels.size != len(pictures):
        raise ValueError(f"there are {len(pictures)} images and {labels.size} labels")
    members = {}
    for number, picture in enumerate(pictures):
        kind = "png" if picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else "tiff"
        file = io.BytesIO()
        picture.save(file, kind, exif=picture.info.get("exif", b""))
        members[f"{number:09}.{kind}"] = file.getvalue()
    if labels is not None:
        pairs = list(zip(members, labels.ravel().tolist()))
        members["dataset.json"] = json.dumps({"labels": pairs}).encode()
    digest = hashlib.sha256()
    for content in members.values():
        digest.update(content)
    path = cache_folder("arrays") / f"{digest.hexdigest()[:32]}.zip"
    if not _is_whole(path):
        with atomically(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    mark_used(path)
    return path


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, zipfile.BadZipFile):
        return False
