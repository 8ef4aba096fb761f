"""The worker's side of a benchmark. It uses only the standard library, so peers can run it too.

A worker stays alive and runs iterations on request, so that contenders can take short turns.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import sys
import time
from typing import Any, Callable, NamedTuple

# From malloc.h, with the values that this project's commands set.
_ALLOCATOR = {"M_TRIM_THRESHOLD": (-1, -1), "M_MMAP_MAX": (-4, 0), "M_ARENA_MAX": (-8, 1)}


class Subject(NamedTuple):
    """What is timed."""

    run: Callable[[int], Any]
    """Run this many more iterations, to their end."""
    parameters: int
    flops: float | None = None


def serve(make: Callable[[], Subject]) -> None:
    """For each number on the standard input, run that many iterations and reply in JSON."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints is no reply
    if sys.platform == "linux":
        for setting, value in _ALLOCATOR.values():
            ctypes.CDLL(None).mallopt(setting, value)
    subject = make()
    for line in sys.stdin:
        began = time.perf_counter()
        subject.run(int(line))
        reply = {
            "seconds": time.perf_counter() - began,
            "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "parameters": subject.parameters,
            "flops": subject.flops,
        }
        print(json.dumps(reply), file=replies)
