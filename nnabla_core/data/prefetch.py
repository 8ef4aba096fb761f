"""Prepare the next batches in a thread, while the engine works on this one."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable, Generic, TypeVar

_T = TypeVar("_T")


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
