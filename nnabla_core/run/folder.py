"""A run's folder: its lock, the check that it is a run's, and which checkpoints it keeps."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Container, Iterator
from pathlib import Path

import filelock

from nnabla_core.config import Experiment, differences, read_yaml
from nnabla_core.config.load import was_written_by_a_run
from nnabla_core.errors import UserError
from nnabla_core.io.files import PARTIAL
from nnabla_core.io.outputs import check_writable, is_run
from nnabla_core.io.progress import say, warn
from nnabla_core.run.checkpoint import (
    Checkpoint,
    DamagedCheckpoint,
    checkpoint_files,
    newest_whole,
    read_checkpoint,
    step_of,
)

_LOCK = ".lock"
_SUBFOLDERS = ("checkpoints", "samples", "tensorboard")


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
        if (folder / _LOCK).is_symlink():  # some versions of filelock would empty its target
            (folder / _LOCK).unlink()
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {folder}. Choose another run.dir."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot write to run.dir {folder}: {error.strerror}.") from error
    try:
        for part in ("", *_SUBFOLDERS):  # now, and not at the first save
            check_writable(folder / part, is_file=False, key="run.dir")
            for leftover in (folder / part).glob(f".*{PARTIAL}"):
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


def check_links(folder: Path) -> None:
    """Refuse a stored run that would write or prune outside its folder, itself or by an inner run.

    A copy or a download may have brought the link along, so only a given run.dir overrules this.
    """
    if not is_run(folder):
        return
    inner_runs = [path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()]
    for link in (run / part for run in (folder, *inner_runs) for part in _SUBFOLDERS):
        if not link.resolve().is_relative_to(folder.resolve()):
            raise UserError(
                f"{link} leads to {link.resolve()}, outside the run. If you made that link, add "
                f"run.dir={folder}; otherwise remove it."
            )


def _is_a_runs_config(path: Path) -> bool:
    """Whether this project wrote a config.yaml. Other tools use the same file names."""
    try:
        return was_written_by_a_run(read_yaml(path))
    except UserError:  # another tool's YAML may have tags that ours never has
        return False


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


def find_best(folder: Path, config: Experiment) -> tuple[Path, float]:
    """The file for the best weights under these eval settings, and the merit to beat.

    Scores from other settings are not comparable, so each has a file: best.h5, best-2.h5 and so on.
    """
    for path in _numbered(folder, "best"):
        if not path.exists():
            break
        try:
            best = read_checkpoint(path)
        except DamagedCheckpoint as error:
            warn(f"{error} The next evaluation will replace it.")
            break
        changed = _changed_score_keys(best, config)
        if not changed:
            return path, -math.inf if best.merit is None else best.merit
        say(f"{path.name} was scored with another {', '.join(changed)}, so it stays as it is.")
    return path, -math.inf


def set_aside_best(folder: Path) -> None:
    """Rename the best weights of a run that lost its checkpoints, and so starts again."""
    for path in itertools.takewhile(Path.exists, _numbered(folder, "best")):
        earlier = next(name for name in _numbered(folder, "earlier-best") if not name.exists())
        path.rename(earlier)
        warn(f"{path} is from before, and is now called {earlier.name}.")


def _numbered(folder: Path, stem: str) -> Iterator[Path]:
    yield folder / f"{stem}.h5"
    yield from (folder / f"{stem}-{number}.h5" for number in itertools.count(2))


def _changed_score_keys(best: Checkpoint, config: Experiment) -> list[str]:
    """The eval keys that have changed since `best` was scored, apart from the `not_scored` ones."""
    harmless = [f"eval.{key}" for key in getattr(getattr(config, "eval", None), "not_scored", ())]
    keys = [difference.key for difference in differences(best.settings(type(config)), config)]
    return [key for key in keys if key.startswith("eval.") and key not in harmless]
