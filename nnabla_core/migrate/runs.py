"""The changes to what every run stores: its `run` section and its notes."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED: dict[str, str] = {}


def update_keys(keys: StoredKeys) -> None:
    """Give the `run` section today's keys."""
    keys.rename(RENAMED)


def update_checkpoint(run: StoredRun) -> None:
    """The facts, notes and arrays are as they always were."""
