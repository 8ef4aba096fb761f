"""Apply the changes of each module here to a config or a checkpoint that has been read."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from nnabla_core.io.yaml_text import dump_yaml, guessed, parse_yaml
from nnabla_core.migrate import agents, diffusion, enas, gan, runs
from nnabla_core.migrate.stored import StoredKeys, StoredRun

_BY_KIND: dict[str, Any] = {
    "stylegan2": gan,
    "agent": agents,
    "diffusion": diffusion,
    "enas-search": enas,
    "enas-retrain": enas,
}


def migrate(config: dict[str, Any], kind: str) -> dict[str, Any]:
    """The stored config of a run of this kind, with today's keys."""
    keys = StoredKeys(deepcopy(config))
    for changes in _changes_to(kind):
        changes.update_keys(keys)
    return keys.values


def migrate_checkpoint(checkpoint: Any, version: int) -> Any:
    """A `Checkpoint` that has just been read, as today's code would have written it."""
    written = guessed(parse_yaml(checkpoint.config, "The checkpoint's config"))
    keys = StoredKeys(migrate(written if isinstance(written, dict) else {}, checkpoint.kind))
    run = StoredRun(
        version, keys, checkpoint.facts, checkpoint.notes, checkpoint.state, checkpoint.task
    )
    for changes in _changes_to(checkpoint.kind):
        changes.update_checkpoint(run)
    return (
        checkpoint if keys.values == written else replace(checkpoint, config=dump_yaml(keys.values))
    )


def new_names(key: str) -> Iterator[str]:
    """What an old key is called today, in any kind of run or command."""
    return (module.RENAMED[key] for module in (runs, *_BY_KIND.values()) if key in module.RENAMED)


def _changes_to(kind: str) -> list[Any]:
    return [runs, _BY_KIND[kind]] if kind in _BY_KIND else [runs]
