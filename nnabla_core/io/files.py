"""Write a file so that it is either whole or not there."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nnabla_core.io.outputs import check_replaceable

PARTIAL = ".partial"


@contextmanager
def atomically(path: Path, protect: bool = True) -> Iterator[Path]:
    """Yield a hidden name to write to. On success it is flushed to disk and becomes `path`.

    With `protect`, it refuses to replace an input, a checkpoint or another file of a run.
    """
    if protect:
        check_replaceable(path)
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


def write_text(path: Path, text: str, protect: bool = True) -> None:
    """Write UTF-8 text, as `atomically` does."""
    with atomically(path, protect) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def save_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """Write named arrays as an .npz file, as `atomically` does."""
    with atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
