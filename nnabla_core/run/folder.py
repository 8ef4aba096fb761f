"""A run's folder: its lock, the check that it is no folder of the user's, and its pruning."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Container, Iterator
from pathlib import Path

import filelock

from nnabla_core.config.experiment import Experiment
from nnabla_core.errors import UserError
from nnabla_core.io.files import PARTIAL
from nnabla_core.io.outputs import check_writable, is_run
from nnabla_core.io.progress import warn
from nnabla_core.run.checkpoint import Checkpoint, checkpoint_files, newest_whole, step_of

_LOCK = ".lock"


def folder_of(config: Experiment) -> Path:
    """The folder that a run with these settings writes to."""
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


def check_is_ours(folder: Path) -> None:
    """Refuse a folder that holds anything but a run, since a run replaces and deletes files."""
    if not os.path.isdir(folder) or checkpoint_files(folder):
        return
    if is_run(folder) and _is_a_runs_config(folder / "config.yaml"):
        warn(f"The run in {folder} has no checkpoint, so it starts again from the beginning.")
        return
    found = next(_visible_files(folder), None)
    if found is not None:
        raise UserError(
            f"run.dir {folder} holds {found.relative_to(folder)} but is no run's folder, and a run "
            f"might overwrite what is there. Choose a new or empty folder, such as {folder}/run."
        )


def _is_a_runs_config(path: Path) -> bool:
    """Other tools write a config.yaml and a metrics.jsonl too."""
    return b"\n  keep_checkpoints: " in path.read_bytes()


def _visible_files(folder: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        links = [name for name in folders if Path(place, name).is_symlink()]
        yield from (Path(place, name) for name in links if os.listdir(Path(place, name)))
        for path in (Path(place, name) for name in sorted(files) if not name.startswith(".")):
            # A run that dies in its first moment leaves this file, empty.
            if path != folder / "metrics.jsonl" or path.stat().st_size:
                yield path


def set_aside_damaged(folder: Path, step: int) -> None:
    """Rename the checkpoints after `step`. They are damaged, and must not count when pruning."""
    for path in checkpoint_files(folder):
        if step_of(path) > step:
            path.replace(path.with_suffix(".damaged"))


def prune(folder: Path, keep: int, spared: Container[int] = ()) -> None:
    """Delete all checkpoints but the newest `keep`, and those of the `spared` steps."""
    for path in checkpoint_files(folder)[keep:]:
        if step_of(path) not in spared:
            path.unlink()
