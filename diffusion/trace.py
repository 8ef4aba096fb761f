"""What is kept of a run of the sample loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffusion.processes.table import Table


@dataclass(frozen=True)
class Trace:
    """Samples, and frames from on the way. The last frame is the finished sample."""

    times: np.ndarray
    """(frames,)"""
    x: np.ndarray
    """(frames, N, ...), as it was at each time."""
    x0: np.ndarray
    """(frames, N, ...), the data that the network predicted from it."""
    evaluations: int
    """Of the network, for each sample."""

    @property
    def samples(self) -> np.ndarray:
        return self.x[-1]

    @staticmethod
    def joined(parts: list[Trace]) -> Trace:
        x, x0 = (np.concatenate([getattr(p, name) for p in parts], 1) for name in ("x", "x0"))
        return Trace(parts[0].times, x, x0, parts[0].evaluations)


def record(
    table: Table, start: np.ndarray, steps: Iterator[dict[str, Any]], every: int | None, used: int
) -> Trace:
    """Run the steps to their end, and keep the first `used` rows of the batch."""
    frames, x, evaluations = [], start, 0
    for outputs in steps:
        if every and evaluations % every == 0:
            frames.append((table.times[evaluations], x, outputs["x0"]))
        x, evaluations = outputs["x"], evaluations + 1
    times, xs, x0s = zip(*frames, (table.times[-1], x, x))
    return Trace(np.array(times), np.stack(xs)[:, :used], np.stack(x0s)[:, :used], evaluations)
