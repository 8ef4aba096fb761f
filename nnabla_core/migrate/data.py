"""The data of a run that is resumed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED: dict[str, str] = {}


def update_keys(keys: StoredKeys) -> None:
    """Give the `data` section today's keys."""
    if "data.skip_unreadable" in keys:  # a user's own model may have another kind of section
        keys.imply({"data.legacy_reading": True})


def update_checkpoint(run: StoredRun) -> None:
    """The facts, notes and arrays are as they always were."""


class TrainedData:
    """What a checkpoint's facts and notes say of the images that it was trained on."""

    def __init__(self, facts: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
        self.open_keys: tuple[str, ...] = ()
        """Dotted keys that may go from None to a value on this resume."""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Images that are opened inside get the run's classes and channels."""
        yield

    def is_same(self, stored: Any) -> bool:
        """Whether a stored fingerprint stands for files that were opened in `reading`."""
        return False
