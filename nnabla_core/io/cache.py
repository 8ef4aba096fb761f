"""The caches on disk: where they are, their size limit, and how to list and clear them."""

from __future__ import annotations

import math
import os
import re
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nnabla_core.errors import UserError

_CACHES = {
    "images": "decoded images",
    "encoded": "embedded captions, and the codes of images",
    "xla": "compiled programs",
    "traces": "traced programs",
    "features": "features of real images",
    "arrays": "images that were passed from Python",
}
_DEFAULT_LIMIT_GB = 20
_ABANDONED_SECONDS = 24 * 3600
# Only files named as ours are ever deleted, because $NNABLA_LAB_CACHE may hold a user's too.
_ENTRY_FILE = re.compile(
    r"(?P<entry>(.+-)?[0-9a-f]{64}|[0-9a-f]{32})(-cache|-atime|\.pixels|\.json|\.npz|\.zip)?"
)
_PARTIAL_FILE = re.compile(rf"\.{_ENTRY_FILE.pattern}\.[\w.]+\.partial")
_trimmed_roots: set[Path] = set()


class CacheInfo(NamedTuple):
    """One cache: its name, its folder, what it holds, and its size in bytes."""

    name: str
    folder: Path
    contents: str
    size: int


@dataclass
class _Entry:
    """Files that are kept or deleted together. `path` is theirs without the suffix."""

    path: Path
    files: list[Path] = field(default_factory=list)
    size: int = 0
    last_used: float = 0


def list_caches() -> list[CacheInfo]:
    """Each cache under $NNABLA_LAB_CACHE, by default ~/.cache/nnabla-lab, with its size."""
    return [
        CacheInfo(name, _root() / name, contents, sum(entry.size for entry in _entries(name)))
        for name, contents in _CACHES.items()
    ]


def clear_caches(*names: str) -> int:
    """Empty these caches, by default all, and return the bytes freed. Running jobs are unharmed."""
    for name in names:
        if name not in _CACHES:
            raise UserError(f"There is no cache '{name}'. Choose from {', '.join(_CACHES)}.")
    return sum(_delete(entry) for name in names or _CACHES for entry in _entries(name))


def cache_limit() -> float:
    """The bytes that all caches may hold together, from $NNABLA_LAB_CACHE_GB."""
    text = os.environ.get("NNABLA_LAB_CACHE_GB") or str(_DEFAULT_LIMIT_GB)
    gigabytes = math.nan
    with suppress(ValueError):
        gigabytes = float(text)
    if not gigabytes >= 0:
        raise UserError(f"NNABLA_LAB_CACHE_GB is '{text}'. Give a number of gigabytes, as 20.")
    return gigabytes * 1e9


def cache_folder(name: str) -> Path:
    """The folder of one cache. The first call in a process applies the size limit."""
    folder = _root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set NNABLA_LAB_CACHE to a folder that you can write to."
        ) from error
    if folder.parent not in _trimmed_roots:
        trim_caches()
        _trimmed_roots.add(folder.parent)
    return folder


def mark_used(path: Path) -> None:
    """Put a cached file last in line for deletion. Reading alone may not change its times."""
    with suppress(OSError):  # it is another user's, or has just been deleted
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def trim_caches() -> None:
    """Delete the entries that were used longest ago, until the caches fit their limit.

    The newest images stay even if they alone exceed it, or each start would decode them again.
    """
    entries = {name: sorted(_entries(name), key=lambda e: e.last_used) for name in _CACHES}
    excess = sum(entry.size for cache in entries.values() for entry in cache) - cache_limit()
    remakable = [*entries["images"][:-1], *entries["encoded"][:-1]]
    remakable += [*entries["xla"], *entries["traces"], *entries["features"]]
    # Arrays go last: only their owner can make them again.
    for entry in [*sorted(remakable, key=lambda e: e.last_used), *entries["arrays"][:-1]]:
        if excess > 0:
            excess -= _delete(entry)


def _root() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NNABLA_LAB_CACHE") or home / "nnabla-lab").expanduser().absolute()


def _entries(name: str) -> list[_Entry]:
    folder = _root() / name
    entries: dict[str, _Entry] = {}
    for path in folder.glob("*"):
        try:
            stat = path.stat()
        except FileNotFoundError:  # another process has deleted it
            continue
        match = _ENTRY_FILE.fullmatch(path.name)
        is_old = time.time() - stat.st_mtime > _ABANDONED_SECONDS
        if match or (is_old and _PARTIAL_FILE.fullmatch(path.name)):
            key = match["entry"] if match else path.name
            entry = entries.setdefault(key, _Entry(folder / key))
            entry.files.append(path)
            entry.size += stat.st_size
            entry.last_used = max(entry.last_used, stat.st_atime, stat.st_mtime)
    return list(entries.values())


def _delete(entry: _Entry) -> int:
    """The bytes freed: none if the entry is being written, or is another user's."""
    try:
        with _locked(Path(f"{entry.path}.lock")):
            for path in entry.files:
                path.unlink(missing_ok=True)
    except (TimeoutError, PermissionError):
        return 0
    return entry.size


def _locked(lock_path: Path) -> AbstractContextManager[object]:
    """Hold an entry's lock, if it has one. Only images do."""
    if not lock_path.exists():
        return nullcontext()
    import filelock  # a saved program runs without it

    return filelock.FileLock(lock_path, timeout=0)
