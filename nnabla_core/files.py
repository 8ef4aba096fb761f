"""Write a file so that it is either whole or not there."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nnabla_core.errors import UserError

PARTIAL = ".partial"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write to. On success it is flushed to disk and becomes `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield partial
        _flush(partial, os.O_RDWR)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        _flush(path.parent, os.O_RDONLY)


def check_writable(out: Path, is_file: bool, key: str = "out") -> None:
    """Find out before the work, not after it, that its result has nowhere to go."""
    if is_file and out.is_dir():
        raise UserError(f"{key}={out} is a folder. Choose another name.")
    folder = out.parent if is_file else out
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"Cannot write {key}={out}: {existing} is not a writable folder.")


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def save_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    with atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
