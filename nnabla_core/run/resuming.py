"""The checks that a run goes on with the settings and the data that it began with."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config.comparison import differences
from nnabla_core.config.experiment import Experiment
from nnabla_core.config.types import OnResume
from nnabla_core.data.images import ImageSet
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.io.outputs import is_run
from nnabla_core.run.checkpoint import Checkpoint
from nnabla_core.run.folder import folder_of
from nnabla_core.run.task import Task
from nnabla_core.run.transfer import matches

_REMEDY = "Choose another run.dir; run.init_from starts a new run from this one's weights."
_HASHED_BYTES = 2**28  # of all the files together; beyond that, names and sizes must do
_SEARCH_DEPTH = 3


def allowed_changes(config: Experiment, checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The step, key, old and new value of each tunable key that changed. Others are refused."""
    folder = folder_of(config)
    if checkpoint.kind != config.kind:
        raise UserError(f"{folder} holds a {checkpoint.kind} run. Choose another run.dir.")
    changed = differences(checkpoint.settings(type(config)), config)
    refused = [d for d in changed if d.on_resume is OnResume.REFUSED]
    if refused:
        heading = f"Cannot resume {folder}, because these settings alter the training:"
        lines = [f"  {d.key} was {d.old} and is now {d.new}" for d in refused]
        raise UserError("\n".join([heading, *lines, f"Put them back, or start anew. {_REMEDY}"]))
    return [
        {"step": checkpoint.step, "key": d.key, "old": d.old, "new": d.new}
        for d in changed
        if d.on_resume is OnResume.TUNABLE
    ]


def check_same_facts(folder: Path, facts: Mapping[str, Any], checkpoint: Checkpoint) -> None:
    """Refuse a fact that differs from the checkpoint's. One that only one side has is none."""
    # The first release wrote no notes. The dicts among its facts have gained and lost keys since.
    agree = (lambda old, new: old == new) if checkpoint.notes else _agree_on_shared_keys
    for name, value in json.loads(json.dumps(facts)).items():
        if not agree(checkpoint.facts.get(name, value), value):
            raise UserError(
                f"Cannot resume {folder}: {name} gives {value!r:.200}, but the run was trained "
                f"with {checkpoint.facts[name]!r:.200}. {_REMEDY}"
            )


def refitted_state(
    checkpoint: Checkpoint, engine: Engine, may_change: Sequence[str]
) -> dict[str, np.ndarray]:
    """A checkpoint's state for an engine whose settings have added or dropped some entries.

    Entries that match a pattern of `may_change` may be new, and keep their initial values, or be
    gone. Any other difference is refused.
    """
    fresh = engine.read()
    for name in sorted(fresh.keys() ^ checkpoint.state.keys()):
        if not matches(name, may_change):
            fate = "add" if name in fresh else "remove"
            raise UserError(f"Cannot resume: the changed settings {fate} '{name}'. {_REMEDY}")
    return {name: checkpoint.state.get(name, value) for name, value in fresh.items()}


def check_same_data(folder: Path, fingerprints: list[str], checkpoint: Checkpoint) -> None:
    """Refuse `data_fingerprints` that have changed. More data than before may be for evaluation."""
    missing = [old for old in checkpoint.notes.get("data", ()) if old not in fingerprints]
    if missing and fingerprints:
        raise UserError(
            f"Cannot resume {folder}: its data has changed. It was trained on {missing[0]}, and "
            f"now has {' and '.join(fingerprints)}. Put the data back. Or: {_REMEDY}"
        )


def data_fingerprints(config: Experiment, task: Task) -> list[str]:
    """What identifies the data of a task that does not say so in its facts.

    That is each ImageSet among its attributes or, if it has none, the files at data.path.
    """
    if any(name.partition(".")[0] == "data" for name in task.facts()):
        return []
    fingerprints = sorted({images.fingerprint for images in _image_sets(task, _SEARCH_DEPTH)})
    path = getattr(getattr(config, "data", None), "path", None)
    if not fingerprints and isinstance(path, (str, Path)) and os.path.exists(path):
        return [_files_fingerprint(Path(path))]
    return fingerprints


def _agree_on_shared_keys(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_agree_on_shared_keys(old[key], new[key]) for key in old.keys() & new.keys())
    return old == new


def _image_sets(holder: Any, depth: int) -> Iterator[ImageSet]:
    if isinstance(holder, ImageSet):
        yield holder
    elif depth:
        if isinstance(holder, (list, tuple)):
            members = holder[:100]
        else:
            attributes = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            members = list(attributes.values())
        for member in members:
            yield from _image_sets(member, depth - 1)


def _files_fingerprint(path: Path) -> str:
    files = {"": path} if path.is_file() else {}
    for place, folders, names in os.walk(path):
        folders[:] = [n for n in folders if not n.startswith(".") and not is_run(Path(place, n))]
        visible = (Path(place, name) for name in names if not name.startswith("."))
        files.update(
            {file.relative_to(path).as_posix(): file for file in visible if file.is_file()}
        )
    sizes = {name: files[name].stat().st_size for name in sorted(files)}
    checksum = zlib.crc32(json.dumps(sizes).encode())
    if sum(sizes.values()) <= _HASHED_BYTES:
        for name in sizes:
            checksum = zlib.crc32(files[name].read_bytes(), checksum)
    return f"{sum(sizes.values()):,} bytes at data.path ({checksum:08x})"
