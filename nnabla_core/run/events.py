"""TensorBoard's file of a run's metrics and pictures."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import image, scalar

from nnabla_core.io.pictures import Picture


class EventFile:
    """A new file of events. It tells TensorBoard to forget what was logged after `step`."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        number = len(list(folder.iterdir()))  # so that two starts in one second differ
        self._writer = EventsWriter(str(folder / "events"), f".{number}")
        self._write(step + 1, session_log=SessionLog(status=SessionLog.START))

    def write_metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Add the metrics of one step."""
        for name, value in values.items():
            self._write(step, summary=scalar(name, value))
        self._writer.flush()

    def write_picture(self, step: int, name: str, picture: Picture) -> None:
        """Add a picture."""
        self._write(step, summary=image(name, picture, dataformats="HWC"))

    def close(self) -> None:
        """Close the file."""
        with suppress(OSError):  # a full disk, which the write that met it has reported
            self._writer.close()

    def _write(self, step: int, **content: object) -> None:
        self._writer.write_event(Event(step=step, wall_time=time.time(), **content))
