"""Which examples each iteration trains on, and preparing them ahead of time."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Callable, Generic, TypeVar

import numpy as np

from nnabla_core.graph.seeds import random_stream

_T = TypeVar("_T")


def batch_indices(count: int, batch_size: int, seed: int, iteration: int) -> np.ndarray:
    """The indices of an iteration's batch, from an endless sequence of shuffled epochs.

    It depends on the arguments alone, so a resume needs no state. A batch may span epochs,
    and may be larger than the data.
    """
    epochs, places = np.divmod(np.arange(batch_size) + iteration * batch_size, count)
    parts = []
    for epoch in np.unique(epochs):
        order = _shuffled(count, seed, int(epoch))
        parts.append(order[places[epochs == epoch]])
    return np.concatenate(parts)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return random_stream(seed, "epoch", epoch).permutation(count)


def mirrored(images: np.ndarray, probability: float, random: np.random.Generator) -> np.ndarray:
    """Flip each example along its last axis, with this probability."""
    flips = random.random((len(images),) + (1,) * (images.ndim - 1)) < probability
    return np.where(flips, images[..., ::-1], images)


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """Fill a short last batch with copies of its last row: a static graph has one batch size."""
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1), "edge")


def map_batches(function: Callable[[np.ndarray], Any], rows: np.ndarray, size: int) -> np.ndarray:
    """Apply a function of exactly `size` rows to any number of them but 0."""
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    results = [function(padded(batch, size)) for batch in batches]
    return np.concatenate(results)[: len(rows)]


@dataclass(frozen=True)
class Rows:
    """An input with a row for each example, made a batch at a time so that memory stays constant.

    Example i gets row i of `source`, which repeats as often as needed, through `convert`.
    """

    source: Any
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, examples: np.ndarray) -> np.ndarray:
        return np.asarray(self.convert(self.source[examples % len(self)]), np.float32)


class Prefetcher(Generic[_T]):
    """Calls `make(iteration)` ahead of time, in a thread. It must depend on the iteration alone."""

    def __init__(self, make: Callable[[int], _T], ahead: int = 2) -> None:
        self._make = make
        self._ahead = ahead
        self._thread = ThreadPoolExecutor(1, "prefetch")
        self._pending: dict[int, Future[_T]] = {}

    def __call__(self, iteration: int) -> _T:
        """What `make(iteration)` gives."""
        self._pending = {
            i: self._pending.get(i) or self._thread.submit(self._make, i)
            for i in range(iteration, iteration + self._ahead + 1)
        }
        return self._pending.pop(iteration).result()
