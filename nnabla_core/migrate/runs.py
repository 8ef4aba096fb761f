"""The changes to what every run stores: its `run` and `data` sections, and its notes."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED: dict[str, str] = {}

_NEVER = 1_000_000  # the interval with which the auto presets left a job to the clock


def update_keys(keys: StoredKeys) -> None:
    """Give the `run` and `data` sections today's keys."""
    keys.rename(RENAMED)
    keys.drop(["data.legacy_reading"])  # `images` tells from the fingerprint how a run read them
    for key in ("run.eval_every", "run.checkpoint_every"):
        if keys.get("auto") is True and keys.get(key) == _NEVER:
            keys.set(key, None)


def update_checkpoint(run: StoredRun) -> None:
    """Make the fingerprint of the files at data.path a fact. It was among the notes."""
    for fingerprint in run.notes.get("data", ()):
        if " at data.path " in fingerprint:
            run.facts.setdefault("data.path (files)", fingerprint)
