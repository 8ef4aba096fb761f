"""metrics.jsonl, and a bounded copy of the curves for the report."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nnabla_core.io.files import atomically

_MOST_POINTS = 1000


class Curve:
    """One metric by step: at most _MOST_POINTS evenly spaced points, and the last."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, float]] = []
        self._seen = 0
        self._stride = 1
        self.last = (0, math.nan)

    def add(self, step: int, value: float) -> None:
        """Append a point. Every other point is dropped when there are too many."""
        self.last = (step, value)
        if self._seen % self._stride == 0:
            self._kept.append(self.last)
        self._seen += 1
        if len(self._kept) > _MOST_POINTS:
            self._kept = self._kept[::2]
            self._stride *= 2

    def points(self) -> list[tuple[int, float]]:
        """(step, value) for each point that is kept."""
        return self._kept if self._kept[-1] is self.last else [*self._kept, self.last]


def read_records(folder: Path) -> Iterator[dict[str, Any]]:
    """The lines of a run's metrics.jsonl, as dicts. Empty and broken lines are left out."""
    return (record for _, record in _lines(folder / "metrics.jsonl"))


def last_record(folder: Path) -> dict[str, Any]:
    """The last whole line of a run's metrics.jsonl, or an empty dict."""
    last = deque(read_records(folder), maxlen=1)
    return last[0] if last else {}


def metrics_of(record: Mapping[str, Any]) -> dict[str, float]:
    """The metrics in one line, with NaN for a value that was not finite."""
    return {
        name: math.nan if value is None else value
        for name, value in record.items()
        if name not in ("step", "seconds") and (value is None or isinstance(value, (int, float)))
    }


def _lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each line that holds a record, and that record."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict) and isinstance(record.get("step"), int):
                yield line, record


class History:
    """The metrics of a run. Those after `step` are dropped, since the run repeats these steps."""

    def __init__(self, folder: Path, step: int) -> None:
        self.curves: dict[str, Curve] = {}
        self.dropped_steps: set[int] = set()
        self._path = folder / "metrics.jsonl"
        self._rewind(step)

    def extend_curves(self, step: int, values: Mapping[str, float]) -> None:
        """Add the values to the curves in memory."""
        for name, value in values.items():
            point = value if math.isfinite(value) else math.nan
            self.curves.setdefault(name, Curve()).add(step, point)

    def values(self) -> dict[str, list[float]]:
        """Each curve's values, oldest first."""
        return {name: [value for _, value in c.points()] for name, c in self.curves.items()}

    def write(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        """Add the values to metrics.jsonl."""
        finite = {name: v if math.isfinite(v) else None for name, v in values.items()}
        record = {"step": step, "seconds": round(seconds, 3), **finite}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def _rewind(self, step: int) -> None:
        """Write the file anew, up to `step`. A link thus becomes this run's own file."""
        with atomically(self._path, protect=False) as partial, partial.open("wb") as file:
            for line, record in _lines(self._path):
                if record["step"] > step:
                    self.dropped_steps.add(record["step"])
                else:
                    self.extend_curves(record["step"], metrics_of(record))
                    file.write(line.rstrip() + b"\n")
