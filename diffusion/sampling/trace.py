"""Samples, with frames from their way through the sample loop."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class MoveResult(NamedTuple):
    """What one move gives. The arrays may still be on the device."""

    x: Any
    """The batch after the move."""
    x0: Any
    """The data that the move's first evaluation predicted."""
    evaluations: int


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
    """Evaluations of the network for each sample."""

    @property
    def samples(self) -> np.ndarray:
        """The finished samples, (N, ...)."""
        return self.x[-1]

    @staticmethod
    def joined(parts: list[Trace]) -> Trace:
        """The traces of several batches, as one."""
        x = np.concatenate([part.x for part in parts], axis=1)
        x0 = np.concatenate([part.x0 for part in parts], axis=1)
        return Trace(parts[0].times, x, x0, parts[0].evaluations)


def record(
    times: np.ndarray, start: np.ndarray, moves: Iterable[MoveResult], every: int | None, rows: int
) -> Trace:
    """Run the moves to their end, and keep frames of the first `rows` rows of the batch."""
    frames = []
    x = start
    evaluations = 0
    for index, result in enumerate(moves):
        if every and index % every == 0:
            frames.append((times[index], x, result.x0))
        x = result.x
        evaluations += result.evaluations
    kept_times, xs, x0s = zip(*frames, (times[-1], x, x))
    return Trace(np.array(kept_times), np.stack(xs)[:, :rows], np.stack(x0s)[:, :rows], evaluations)
