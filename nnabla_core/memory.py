"""The process's memory: how it is reused, and how much there is."""

from __future__ import annotations

import ctypes
import os
import platform
from pathlib import Path


def keep_freed_memory() -> None:
    """Tell glibc to reuse freed memory, instead of faulting in new pages on every step.

    This affects the whole process, so commands call it and importing does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, -1)  # never
        mallopt(mmap_max, 0)
        mallopt(arena_max, 1)


def release_freed_memory() -> None:
    """Give the system back the pages that `keep_freed_memory` holds and nothing uses."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def memory_limit() -> int | None:
    """Bytes of physical memory, or a container's limit if that is lower. None if unknown."""
    if not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)
