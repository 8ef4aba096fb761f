"""Turn the signals that ask a process to stop into a request to save and stop."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))
"""The signals on which a run saves and stops. A task's worker processes must outlive them."""


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that receives the stop signals. A second Ctrl-C interrupts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        yield received
        return

    def handle(number: int, _: Any) -> None:
        received.append(number)
        raise_on_second_interrupt(received)

    previous = {n: signal.signal(n, handle) for n in STOP_SIGNALS if _is_ours_to_handle(n)}
    try:
        with _quiet_interrupted_finalisers():
            yield received
    except Exception:
        raise_on_second_interrupt(received)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until a short block is over."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        for number in held:
            signal.raise_signal(number)


def raise_on_second_interrupt(received: list[int]) -> None:
    """Raise KeyboardInterrupt if Ctrl-C followed another signal.

    The handler has raised it too, but native code may swallow that or turn it into another error.
    """
    if signal.SIGINT in received[1:]:
        raise KeyboardInterrupt


@contextmanager
def _quiet_interrupted_finalisers() -> Iterator[None]:
    """A finaliser cannot raise, so Python prints a Ctrl-C that lands in one as a traceback.

    Nothing is lost without it: `raise_on_second_interrupt` raises again.
    """
    report = sys.unraisablehook

    def report_others(unraisable: sys.UnraisableHookArgs) -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            report(unraisable)

    sys.unraisablehook = report_others
    try:
        yield
    finally:
        sys.unraisablehook = report


def _is_ours_to_handle(number: int) -> bool:
    """nohup ignores SIGHUP, and a program may have its own use for SIGUSR1: both stay so."""
    return number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) == signal.SIG_DFL
