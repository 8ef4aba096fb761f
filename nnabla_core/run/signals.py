"""Turn SIGINT and SIGTERM into a request to stop after the current iteration."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that receives the first signal. A second Ctrl-C interrupts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        yield received
        return

    def handle(number: int, _: Any) -> None:
        received.append(number)
        raise_if_insistent(received)

    previous = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    except Exception:
        raise_if_insistent(received)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def raise_if_insistent(received: list[int]) -> None:
    """Native code may swallow the interrupt, or turn it into another error, so it is raised again.

    The iteration that it broke into is never saved.
    """
    if signal.SIGINT in received[1:]:
        raise KeyboardInterrupt
