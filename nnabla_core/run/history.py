"""metrics.jsonl, the TensorBoard events, and a bounded copy of the curves for the report."""

from __future__ import annotations

import json
import math
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import image, scalar

from nnabla_core.pictures import Picture

_MOST_POINTS = 1000


class Curve:
    """At most _MOST_POINTS evenly spaced points, and the last, however long the run."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, float]] = []
        self._seen, self._stride = 0, 1
        self.last = (0, math.nan)

    def add(self, step: int, value: float) -> None:
        self.last = (step, value)
        if self._seen % self._stride == 0:
            self._kept.append(self.last)
        self._seen += 1
        if len(self._kept) > _MOST_POINTS:
            self._kept, self._stride = self._kept[::2], self._stride * 2

    def points(self) -> list[tuple[int, float]]:
        return self._kept if self._kept[-1] is self.last else [*self._kept, self.last]


def last_record(folder: Path) -> dict[str, Any]:
    """The last whole line of a run's metrics.jsonl, or nothing."""
    with (folder / "metrics.jsonl").open("a+b") as file:
        file.seek(0)
        last = deque((line for line in file if line.endswith(b"\n")), maxlen=1)
    return dict(json.loads(last[0])) if last else {}


class History:
    """Opening it drops what was logged after `step`, since that will be run again."""

    def __init__(self, folder: Path, step: int) -> None:
        self.curves: dict[str, Curve] = {}
        self._path = folder / "metrics.jsonl"
        self._rewind(step)
        (folder / "tensorboard").mkdir(exist_ok=True)
        number = len(list((folder / "tensorboard").iterdir()))  # two starts in one second differ
        self._events = EventsWriter(str(folder / "tensorboard" / "events"), f".{number}")
        self._write_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        finite = {name: v if math.isfinite(v) else None for name, v in values.items()}
        record = {"step": step, "seconds": round(seconds, 3), **finite}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        self._remember(step, finite)
        for name, value in values.items():
            self._write_event(step, summary=scalar(name, value))
        self._events.flush()

    def add_picture(self, step: int, name: str, picture: Picture) -> None:
        self._write_event(step, summary=image(name, picture, dataformats="HWC"))

    def close(self) -> None:
        self._events.close()

    def _write_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(step=step, wall_time=time.time(), **content))

    def _remember(self, step: int, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            self.curves.setdefault(name, Curve()).add(step, math.nan if value is None else value)

    def _rewind(self, step: int) -> None:
        with self._path.open("a+b") as file:
            file.seek(0)
            end = 0
            for line in file:
                try:
                    record = json.loads(line)
                except ValueError:  # half written when the process died
                    break
                if record["step"] > step or not line.endswith(b"\n"):
                    break
                end += len(line)
                del record["seconds"]
                self._remember(record.pop("step"), record)
            file.truncate(end)
