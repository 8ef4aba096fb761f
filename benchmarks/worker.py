"""The worker's side of a benchmark. It needs no installed package, so peers can run it too.

A worker stays alive and runs iterations on request, so that contenders can take short turns.
"""

from __future__ import annotations

import json
import os
import resource
import sys
import time
from typing import Any, Callable, NamedTuple

from nnabla_core.io.memory import keep_freed_memory


class Subject(NamedTuple):
    """What is timed."""

    run: Callable[[int], Any]
    """Run this many more iterations, to their end."""
    parameters: int


def serve(make: Callable[[], Subject]) -> None:
    """For each number on the standard input, run that many iterations and reply in JSON."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints is no reply
    keep_freed_memory()  # as this project's commands do
    subject = make()
    for line in sys.stdin:
        began = time.perf_counter()
        subject.run(int(line))
        reply = {
            "seconds": time.perf_counter() - began,
            "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "parameters": subject.parameters,
        }
        print(json.dumps(reply), file=replies)
