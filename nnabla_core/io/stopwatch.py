"""The moment at which a command began, so that run.minutes counts reading the data too."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_BEGAN: ContextVar[float | None] = ContextVar("began", default=None)


def now() -> float:
    """Seconds since some moment in the past."""
    return time.perf_counter()


@contextmanager
def timing_a_command() -> Iterator[None]:
    """The span of one command."""
    token = _BEGAN.set(now())
    try:
        yield
    finally:
        _BEGAN.reset(token)


def take_command_start() -> float:
    """When the running command began. Outside a command, or for its second run, that is now."""
    began = _BEGAN.get()
    _BEGAN.set(None)
    return now() if began is None else began
