"""Return to the state of an earlier moment, at almost no cost to the steps in between.

Steps overwrite their state in place, and a copy at every iteration would slow training. But they
are deterministic. So the state is copied rarely, and the changes since then can be made again.
"""

from __future__ import annotations

import time
from typing import Any, Callable

_LEAST_SECONDS = 10.0  # between copies
_SHARE_OF_TIME = 0.005  # at most this goes into copying
_MOST_BYTES = 2**28  # of inputs that are kept


class Journal:
    """A copy of the state, and the changes that were made after it."""

    def __init__(self) -> None:
        self._restore: Callable[[], None] | None = None
        self._changes: list[Callable[[], Any]] = []
        self._bytes = 0
        self._marked: int | None = None
        """How many of the changes came before the mark."""
        self._changed_since_mark = False
        self._copy_is_due = 0.0

    def note(self, change: Callable[[], Any], size: int) -> None:
        """Remember a change that is about to be made. It holds on to `size` bytes."""
        self._changed_since_mark = True
        if self._restore is None:
            return
        self._bytes += size
        if self._bytes <= _MOST_BYTES:  # beyond that, the next mark takes a new copy
            self._changes.append(change)

    def ask_for_copy(self) -> None:
        """There is new state, which the present copy lacks."""
        self._copy_is_due = 0.0

    def wants_copy(self) -> bool:
        """Whether it is time for a new copy of the state."""
        return self._bytes > _MOST_BYTES or time.monotonic() >= self._copy_is_due

    def start_again(self, snapshot: Callable[[], Callable[[], None]]) -> None:
        """Forget the changes so far, and take a new copy."""
        self._restore = None  # so that two copies are never in memory together
        self._marked = None
        self._changes = []
        self._bytes = 0
        began = time.monotonic()
        self._restore = snapshot()
        seconds = time.monotonic() - began
        self._copy_is_due = began + max(_LEAST_SECONDS, seconds / _SHARE_OF_TIME)

    def mark(self, assume_changes: bool) -> None:
        """Make this the moment that `roll_back` returns to."""
        self._marked = len(self._changes)
        self._changed_since_mark = assume_changes

    def roll_back(self) -> bool:
        """Return to the mark, and say whether that was possible."""
        if self._marked is None:
            return False
        if not self._changed_since_mark:
            return True
        if self._restore is None:
            return False
        del self._changes[self._marked :]
        self._restore()
        for change in self._changes:
            change()
        self._changed_since_mark = False
        return True
