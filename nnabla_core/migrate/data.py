"""The stored keys of the `data` section. `images` deals with the readings that have changed."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED: dict[str, str] = {}


def update_keys(keys: StoredKeys) -> None:
    """Give the `data` section today's keys."""
    keys.drop(["data.legacy_reading"])


def update_checkpoint(run: StoredRun) -> None:
    """Change nothing: an old fingerprint can be judged only with the files at hand."""
