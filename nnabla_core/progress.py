"""Messages and progress: a bar on a terminal, plain lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

_T = TypeVar("_T")
_SECONDS_BETWEEN_LINES = 10
_SILENT = ContextVar("silent", default=False)


@contextmanager
def silence() -> Iterator[None]:
    """For a process that would only repeat another one."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)


def say(message: str) -> None:
    """Print a line without breaking a bar."""
    if not _SILENT.get():
        tqdm.write(message)
        sys.stdout.flush()


def warn(message: str) -> None:
    if not _SILENT.get():
        tqdm.write(f"warning: {message}", file=sys.stderr)


def progress(items: Iterable[_T], label: str, total: int, start: int = 0) -> Iterator[_T]:
    """Pass `items` on, showing speed and time left. Work that ends quickly shows nothing."""
    if _SILENT.get():
        yield from items
        return
    if sys.stderr.isatty():
        yield from tqdm(
            items, label, total, initial=start, delay=1, dynamic_ncols=True, leave=False
        )
        return
    layout = "{desc}: {n}/{total} ({percentage:.0f}%), {rate_fmt}, {remaining} left"
    began = shown = 0.0
    for done, item in enumerate(items, start + 1):
        yield item
        now = time.monotonic()
        if done == start + 1:  # the first item waits for the compiler, and would skew the speed
            began = shown = now
        elif now - shown >= _SECONDS_BETWEEN_LINES:
            line = tqdm.format_meter(
                done, total, now - began, prefix=label, bar_format=layout, initial=start + 1
            )
            print(line, file=sys.stderr, flush=True)
            shown = now
