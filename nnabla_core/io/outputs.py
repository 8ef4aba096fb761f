"""The check that an output replaces nothing of value: no input, checkpoint or file of a run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnabla_core.errors import UserError
from nnabla_core.io.stopwatch import timing_a_command

_RUN_FILES = re.compile(
    r"config\.yaml|metrics\.jsonl|report\.(html|json)|report-real\.png|curves\.png|best(-\d+)?\.h5"
    r"|(checkpoints|tensorboard)(/.*)?|samples/[^/]*-\d{8}\.(png|gif)"
)
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass
class _Inputs:
    """What the running command reads, and so must not write over."""

    read: dict[Path, str] = field(default_factory=dict)
    """Each file or folder that the command reads, and what it is."""
    named: dict[str, Path] = field(default_factory=dict)
    """The path under each key of the command's settings, outputs included."""


_INPUTS: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def recording_inputs() -> Iterator[None]:
    """The span of one command. What it reads inside, it may not overwrite."""
    token = _INPUTS.set(_INPUTS.get() or _Inputs())
    try:
        with timing_a_command():
            yield
    finally:
        _INPUTS.reset(token)


def note_input(path: str | os.PathLike[str], what: str = "an input of this command") -> None:
    """Protect a file or folder from the outputs of the running command."""
    inputs = _INPUTS.get()
    if inputs is not None:
        inputs.read.setdefault(_real(path), what)


def note_settings(settings: Mapping[str, Any]) -> None:
    """Remember the paths among a command's dotted keys. A path named twice is no output."""
    inputs = _INPUTS.get()
    if inputs is not None:
        paths = {key: value for key, value in settings.items() if isinstance(value, Path)}
        inputs.named.update({key: _real(path) for key, path in paths.items()})


def note_data(section: Mapping[str, Any]) -> None:
    """Protect the files and folders that the data section of a run's settings names."""
    for key, value in section.items():
        if isinstance(value, (str, Path)) and (os.path.isabs(value) or os.path.isfile(value)):
            note_input(value, f"the run's data.{key}")


def is_run(folder: Path) -> bool:
    """Whether training has written to this folder, with or without a checkpoint so far."""
    has_logs = os.path.isfile(folder / "config.yaml") and os.path.isfile(folder / "metrics.jsonl")
    return has_logs or any(folder.glob("checkpoints/step-[0-9]*.h5"))


def holds_run(path: Path) -> bool:
    """Whether the path is a run's folder or a checkpoint file."""
    return is_run(path) or _is_checkpoint(path)


def check_output(out: Path, is_file: bool = True, key: str = "out") -> None:
    """Refuse an output that is an input, a checkpoint or a file of a run, or is not writable.

    The core's writers make the same check before they replace a file. Call this before the
    work as well, once the inputs are open, so that the refusal comes early and names its key.
    """
    check_writable(out, is_file, key)
    reason = _reason_to_keep(_real(out), is_file)
    if reason is not None:
        raise UserError(f"Cannot write {key}={out}: {reason}. Choose another name.")


def check_replaceable(path: Path) -> None:
    """The part of `check_output` that a writer makes on its own, for a file that exists."""
    reason = _reason_to_keep(_real(path), is_file=True) if path.exists() else None
    if reason is not None:
        raise UserError(f"Cannot write {path}: {reason}. Choose another name.")


def check_writable(out: Path, is_file: bool, key: str = "out") -> None:
    """Refuse an output whose folder cannot be made or written to."""
    if is_file and out.is_dir():
        raise UserError(f"{key}={out} is a folder. Choose another name.")
    folder = out.parent if is_file else out
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"Cannot write {key}={out}: {existing} is not a writable folder.")


def _reason_to_keep(path: Path, is_file: bool) -> str | None:
    if _is_checkpoint(path):
        return "it is a checkpoint"
    for folder in list(path.parents)[:2]:
        if _RUN_FILES.fullmatch(path.relative_to(folder).as_posix()) and is_run(folder):
            return f"it belongs to the run in {folder}"

    inputs = _INPUTS.get() or _Inputs()
    keys = [key for key, named in inputs.named.items() if _same(named, path)]
    if len(keys) > 1 and path.is_file():
        return f"it is both {keys[0]} and {keys[1]}"
    # A new picture would join the data, after which the run could not resume.
    alters_folder = path.exists() or not is_file or path.suffix.lower() in (".png", ".gif")
    for source, what in inputs.read.items():
        for place in _with_link_targets(source):
            if _same(place, path):
                return f"it is {what}" if place == source else f"it is part of {source}, {what}"
            if alters_folder and _holds(place, path):
                return f"it lies inside {source}, {what}"
    return None


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _same(first: Path, second: Path) -> bool:
    return os.path.exists(first) and os.path.exists(second) and first.samefile(second)


def _holds(folder: Path, path: Path) -> bool:
    """Whether `path` is among the contents of `folder`, which leave out any run kept there."""
    for place in (path, *path.parents):
        if _same(place, folder):
            return True
        if is_run(place):
            return False
    return False


def _with_link_targets(source: Path) -> list[Path]:
    """`source`, and all that the links inside it lead to."""
    found = {source: None}
    folders = [source] if os.path.isdir(source) else []
    while folders:
        folder = folders.pop()
        for entry in os.scandir(folder) if os.access(folder, os.R_OK) else ():
            if entry.name.startswith("."):
                continue
            if entry.is_symlink():
                target = _real(entry.path)
                if target not in found and os.path.isdir(target):
                    folders.append(target)
                found[target] = None
            elif entry.is_dir():
                folders.append(Path(entry.path))
    return list(found)


def _is_checkpoint(path: Path) -> bool:
    """By its contents, so that a checkpoint is safe under any name and in any folder."""
    if not path.is_file():
        return False
    with path.open("rb") as raw:
        if raw.read(len(_HDF5_SIGNATURE)) != _HDF5_SIGNATURE:
            return False
        import h5py  # a saved program is written and run without it

        try:
            with h5py.File(raw, "r") as file:
                return "format_version" in file.attrs
        except (OSError, RuntimeError):  # damaged, so there is nothing left to keep
            return False
