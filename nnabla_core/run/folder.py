"""A run's folder: its lock, its checkpoints, and the rules for resuming in it."""

from __future__ import annotations

import contextlib
import errno
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from nnabla_core.config.models import Experiment, flattened
from nnabla_core.errors import RunError, UserError
from nnabla_core.files import PARTIAL
from nnabla_core.outputs import check_writable
from nnabla_core.progress import warn
from nnabla_core.run.checkpoint import Checkpoint, checkpoint_files, newest_whole, step_of

_LOCK = ".lock"
_REMEDY = "Choose another run.dir; run.init_from starts a new run from this one's weights."


def folder_of(config: Experiment) -> Path:
    return config.run.dir or Path("runs", config.kind).resolve()


def begun_run(config: Experiment) -> Checkpoint | None:
    """The header of the newest checkpoint in run.dir, if this kind of run has begun there."""
    header = newest_whole(folder_of(config), header_only=True)
    return header if header is not None and header.kind == config.kind else None


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create and lock the folder. If nothing gets written, it is taken away again."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {folder}. Choose another run.dir."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot write to run.dir {folder}: {error.strerror}.") from error
    try:
        for part in ("", "checkpoints", "samples", "tensorboard"):  # now, and not at the first save
            check_writable(folder / part, is_file=False, key="run.dir")
        for leftover in [*folder.glob(f".*{PARTIAL}"), *folder.glob(f"*/.*{PARTIAL}")]:
            leftover.unlink()  # from a process that was killed
        yield
    finally:
        lock.release()
        if all(path.name == _LOCK for path in folder.iterdir()):
            (folder / _LOCK).unlink(missing_ok=True)
            for path in created:
                with contextlib.suppress(OSError):  # another run has begun beside this one
                    path.rmdir()


@contextlib.contextmanager
def explaining_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
            raise
        raise RunError(
            f"Cannot write in {folder}: {error.strerror}. Earlier checkpoints are intact: make "
            "room, and the same command resumes the run."
        ) from error


def check_nothing_is_overwritten(folder: Path) -> None:
    """For a folder with no checkpoint. A run has both of these files; one alone is the user's."""
    config, metrics = folder / "config.yaml", folder / "metrics.jsonl"
    for path, other in (config, metrics), (metrics, config):
        if path.exists() and path.stat().st_size and not other.exists():
            raise UserError(
                f"run.dir {folder} has a {path.name} but is no run's folder, and a run would "
                "overwrite that file. Choose an empty folder."
            )
    if config.exists():
        warn(f"The run in {folder} has no checkpoint, so it starts again from the beginning.")


def check_same_training(config: Experiment, checkpoint: Checkpoint) -> None:
    folder = folder_of(config)
    if checkpoint.kind != config.kind:
        raise UserError(f"{folder} holds a {checkpoint.kind} run. Choose another run.dir.")
    old, new = (dict(flattened(c.model_dump(mode="json"))) for c in (
        checkpoint.settings(type(config)), config))  # fmt: skip
    changes = [
        f"  {key} was {old.get(key)} and is now {new.get(key)}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and not any(f"{key}.".startswith(f"{free}.") for free in config.free_on_resume)
    ]
    if changes:
        heading = f"Cannot resume {folder}, because these settings alter the training:"
        raise UserError("\n".join([heading, *changes, f"Put them back, or start anew. {_REMEDY}"]))


def check_same_facts(folder: Path, facts: Mapping[str, Any], checkpoint: Checkpoint) -> None:
    for name, value in json.loads(json.dumps(facts)).items():
        if checkpoint.facts.get(name, value) != value:
            raise UserError(
                f"Cannot resume {folder}: {name} gives {value!r:.200}, but the run was trained "
                f"with {checkpoint.facts[name]!r:.200}. {_REMEDY}"
            )


def set_aside_damaged(folder: Path, step: int) -> None:
    """Checkpoints after the one resumed from are damaged, and must not count when pruning."""
    for path in checkpoint_files(folder):
        if step_of(path) > step:
            path.replace(path.with_suffix(".damaged"))


def prune(folder: Path, keep: int) -> None:
    for path in checkpoint_files(folder)[keep:]:
        path.unlink()
