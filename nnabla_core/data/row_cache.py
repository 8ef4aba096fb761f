"""Keep what a frozen network makes of a data set in a file, so that it is computed once."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.errors import UserError
from nnabla_core.io.cache import cache_folder, mark_used
from nnabla_core.io.files import atomically
from nnabla_core.io.hub import is_hub_name
from nnabla_core.io.progress import progress


def cached_rows(
    activity: str, key: Any, shape: tuple[int, ...], rows: Iterable[np.ndarray]
) -> np.ndarray:
    """A float16 memory map of `rows`, which are only computed if the cache lacks `key`."""
    name = hashlib.sha256(ascii([activity, key, shape]).encode()).hexdigest()[:32]
    path = cache_folder("encoded") / name
    size = 2 * prod(shape)
    if not path.is_file() or path.stat().st_size != size:
        if size > shutil.disk_usage(path.parent).free:
            raise UserError(
                f"{activity} needs {size / 2**30:.1f} GiB in {path.parent}, which is more than "
                "is free. Set NNABLA_LAB_CACHE to another folder."
            )
        with atomically(path) as partial, partial.open("wb") as file:
            for row in progress(rows, activity, shape[0]):
                file.write(row.astype(np.float16).tobytes())
    mark_used(path)
    return np.memmap(path, np.float16, "r", shape=shape)


def model_stamp(model: str) -> Any:
    """A part of a key that changes with a pinned model: its commit, or its files' times."""
    if is_hub_name(model):
        return model
    files = sorted(path for path in Path(model).rglob("*") if path.is_file())
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
