"""Large arrays that stay in their checkpoint file until they are asked for."""

from __future__ import annotations

import math
import os
import weakref
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

SLICE_BYTES = 2**20


class StoredArray:
    """An array of one axis or more in a file, from which `array[a:b]` reads rows.

    It keeps the file open, so it outlives the pruning of its checkpoint.
    """

    def __init__(self, descriptor: int, offset: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._offset = offset
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._file = os.fdopen(os.dup(descriptor), "rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, stride = rows.indices(len(self))
        count = max(stop - start, 0)
        self._file.seek(self._offset + start * self._row_bytes)
        values = np.fromfile(self._file, self.dtype, count * math.prod(self.shape[1:]))
        return values.reshape(count, *self.shape[1:])[::stride]

    def slices(self) -> Iterator[np.ndarray]:
        """All the rows, about SLICE_BYTES at a time."""
        rows = max(SLICE_BYTES // self._row_bytes, 1)
        return (self[start : start + rows] for start in range(0, len(self), rows))


class SavedArrays(UserDict):
    """Arrays by name. A `StoredArray` among them is read whole when it is first looked up."""

    def __getitem__(self, name: str) -> np.ndarray:
        if isinstance(self.data[name], StoredArray):
            self.data[name] = self.data[name][:]
        return self.data[name]


def sliceable(saved: Mapping[str, np.ndarray], name: str) -> Any:
    """`saved[name]` without reading it whole: it has `shape`, `dtype`, `len` and `[a:b]`.

    With it, `Task.restore` fills a large buffer without a second copy in memory.
    """
    return saved.data[name] if isinstance(saved, SavedArrays) else saved[name]


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    names = [name for name in arrays if name.startswith(prefix)]
    found = {name.removeprefix(prefix): sliceable(arrays, name) for name in names}
    return SavedArrays(found) if isinstance(arrays, SavedArrays) else found
