"""The process's memory: how it is reused, and how much there is."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
from pathlib import Path

# mallopt's parameters, from glibc's malloc.h
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
_ARENA_MAX = -8
_DEFAULT_MMAP_MAX = 65536
_HIGHEST_OLD_THRESHOLD = 2**25  # before glibc 2.35
_MADV_HUGEPAGE = 14  # from Linux's mman.h
_HUGE_HEAP = 2**31  # bytes of addresses, which take no memory until they are used


def keep_freed_memory() -> None:
    """Tell glibc to reuse freed memory, instead of faulting in new pages on every step.

    This affects the whole process, so commands call it and importing does not.
    """
    if _has_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, -1)  # never
        mallopt(_MMAP_MAX, 0)
        mallopt(_ARENA_MAX, 1)
        _ask_for_huge_pages()


def _ask_for_huge_pages() -> None:
    """Lengthen the heap, and have the new part filled with pages of 2 MiB once it is used.

    A step's scratch spans far more small pages than the processor can keep the addresses of.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = libc.malloc(ctypes.c_size_t(_HUGE_HEAP))
    if block:
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_HUGE_HEAP), _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def map_large_blocks(size: int) -> None:
    """Exempt blocks of `size` bytes or more from reuse: each goes back to the system when freed."""
    if _has_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, _DEFAULT_MMAP_MAX)
        if not mallopt(_MMAP_THRESHOLD, min(size, 2**31 - 1)):
            mallopt(_MMAP_THRESHOLD, _HIGHEST_OLD_THRESHOLD)


def release_freed_memory() -> None:
    """Give the system back the pages that `keep_freed_memory` holds and nothing uses."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def memory_limit() -> int | None:
    """Bytes of physical memory, or a container's limit if that is lower. None if unknown."""
    if not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        text = path.read_text().strip() if os.access(path, os.R_OK) else ""
        if text.isdigit():
            limits.append(int(text))
    return min(limits)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
