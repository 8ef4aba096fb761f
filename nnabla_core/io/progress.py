"""Messages and progress: a bar on a terminal or in a notebook, plain lines anywhere else."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from html import escape
from typing import Any, Callable, TypeVar

from tqdm import tqdm

_T = TypeVar("_T")
_SILENT = ContextVar("silent", default=False)
_LINE = "{desc}: {n}/{total} ({percentage:.0f}%), {rate_fmt}, {remaining} left{postfix}"
_OPEN_LINE = "{desc}: {n}, {rate_fmt}{postfix}"
_FIRST_SILENCE = 5.0  # seconds
_LATER_SILENCE = 30.0
_output_count = 0  # of lines and bar updates, so that `waiting` speaks only when nothing else does


@contextmanager
def silence() -> Iterator[None]:
    """Print nothing inside, as in a process that would only repeat another one."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)


def say(message: str) -> None:
    """Print a line without breaking a bar. A closed pipe or a full disk loses only the line."""
    if not _SILENT.get():
        _print(message, sys.stdout)


def warn(message: str) -> None:
    """Print a warning on the standard error, as `say` prints."""
    if not _SILENT.get():
        complain(f"warning: {message}")


def complain(message: str) -> None:
    """Print a line on the standard error, even in `silence`."""
    _print(message, sys.stderr)


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """Name the work inside if it prints nothing for 5 seconds, and after that for each 30."""
    began = time.monotonic()
    finished = threading.Event()

    def watch() -> None:
        seen = _output_count
        patience = _FIRST_SILENCE
        while not finished.wait(patience):
            if _output_count == seen:
                complain(f"{label}: {time.monotonic() - began:.0f} s so far")
            seen = _output_count
            patience = _LATER_SILENCE

    if not _SILENT.get():
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _count_output() -> None:
    global _output_count
    _output_count += 1


def _print(message: str, stream: Any) -> None:
    _count_output()
    try:
        tqdm.write(message, file=stream)
        stream.flush()
    except OSError as error:
        _discard_output(stream)
        if stream is not sys.stderr:
            warn(f"Cannot print ({error.strerror or error}). The work goes on without messages.")


def _discard_output(stream: Any) -> None:
    """Point a broken stream at the null device, or Python would fail to flush it at exit."""
    with suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())


def progress(
    items: Iterable[_T],
    label: str,
    total: int | Callable[[], int | None],
    start: int = 0,
    status: Callable[[], str] = str,
) -> Iterator[_T]:
    """Pass `items` on, showing speed, time left and `status()`. Quick work shows nothing.

    `total` may be a function, which gives None while the total is unknown.
    """
    if _SILENT.get():
        yield from items
        return
    began = 0.0
    next_update = 0.0
    with closing(_display()) as display, waiting(label):
        for done, item in enumerate(items, start + 1):
            yield item
            now = time.monotonic()
            if done == start + 1:  # the first item waits for the compiler, and would skew the speed
                began = now
                next_update = now + max(display.interval, 1)
            elif now >= next_update:
                end = total() if callable(total) else total
                meter = {"n": done, "total": end, "elapsed": now - began, "initial": start + 1}
                display.show({**meter, "prefix": label, "postfix": status()})
                _count_output()
                next_update = now + display.interval


def _display() -> _Lines:
    if _is_notebook():
        return _NotebookBar()
    return _Bar() if sys.stderr.isatty() else _Lines()


class _Lines:
    """Progress as plain lines, for a log file."""

    interval = 10.0
    """Seconds between updates."""

    def show(self, meter: dict[str, Any]) -> None:
        """`meter` holds the arguments of tqdm.format_meter."""
        complain(_as_line(meter))

    def close(self) -> None:
        """Take the display away."""


class _Bar(_Lines):
    """Progress as a bar on a terminal."""

    interval = 0.2

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def show(self, meter: dict[str, Any]) -> None:
        with suppress(OSError):  # the terminal has closed
            if self._bar is None:
                self._bar = tqdm(bar_format="{desc}", dynamic_ncols=True, leave=False)
            width = self._bar.format_dict["ncols"]
            self._bar.set_description_str(tqdm.format_meter(**meter, ncols=width))

    def close(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()


class _NotebookBar(_Lines):
    """Progress as one HTML element that is updated in place. It needs no widget extension."""

    interval = 0.5

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, meter: dict[str, Any]) -> None:
        from IPython.display import display

        text = _as_line(meter)
        extent = f' value="{meter["n"]}" max="{meter["total"]}"' if meter["total"] else ""
        bar = f"<progress{extent}></progress> {escape(text)}"
        content = {"text/html": bar, "text/plain": text}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)

    def close(self) -> None:
        if self._handle is not None:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)


def _as_line(meter: dict[str, Any]) -> str:
    return tqdm.format_meter(**meter, bar_format=_LINE if meter["total"] else _OPEN_LINE)


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
