"""What the kernels must know about the processor. NUMBA_CPU_FEATURES overrides its features."""

from __future__ import annotations

import os

from numba.core import codegen, config

_GIVEN = vars(config)["CPU_FEATURES"]  # Numba makes its settings as it is imported
_LISTED = codegen.get_host_cpu_features() if _GIVEN is None else _GIVEN
FEATURES = frozenset(name[1:] for name in _LISTED.split(",") if name.startswith("+"))

HAS_AVX512 = {"avx512f", "avx512bw"} <= FEATURES
LANES = 16 if HAS_AVX512 else 8 if "avx" in FEATURES else 4
"""Floats in a vector."""
REGISTERS = 32 if HAS_AVX512 or "neon" in FEATURES else 16
HAS_INTEGER_PRODUCTS = "avx2" in FEATURES
"""Whether one instruction multiplies and adds pairs of 16-bit integers."""

LINE = 16
"""Floats in a cache line."""
AHEAD = 1024
"""Floats that a pass fetches ahead. The CPU does not by itself across pages, or down columns."""
CACHE_FLOATS = 2**18
"""A core's L2 cache, taken as 1 MiB everywhere, so that blocks follow the shapes alone."""
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ceil_div(a: int, b: int) -> int:
    """How many pieces of size b cover a."""
    return (a + b - 1) // b


def padded(count: int) -> int:
    """A count of floats, rounded up to whole vectors."""
    return (count + LANES - 1) // LANES * LANES


def even_part(total: int, most: int, unit: int, multiple: int = 1) -> int:
    """The size, in whole units, of the fewest equal parts of at most `most` each.

    The number of the parts is rounded up to a `multiple`.
    """
    parts = ceil_div(ceil_div(total, most), multiple) * multiple
    return ceil_div(total, parts * unit) * unit


def row_step(floats: int) -> int:
    """The distance for rows of this length. At a multiple of 1 KiB they would share cache sets."""
    floats = padded(floats)
    return floats + LINE if floats % 256 == 0 else floats
