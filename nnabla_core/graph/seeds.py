"""Random streams named by their purpose, so that no generator state is ever saved."""

import zlib

import numpy as np


def random_stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """The same arguments always give the same stream; different ones, independent streams."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


def derived_seed(seed: int, purpose: str, index: int = 0) -> int:
    """A seed for a library that keeps its own generator."""
    return int(random_stream(seed, purpose, index).integers(2**31 - 1))
