"""The random numbers of sampling. Sample i has its own streams, so its batch does not matter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from nnabla_core.data import random_stream

_DRAWN_AT_ONCE = 256  # per sample: a call for each point and step would outlast the network


def normal_draws(
    seed: int, purpose: str, indices: Iterable[int], shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Endless (samples, *shape) arrays of standard normal noise."""
    streams = [random_stream(seed, purpose, index) for index in indices]
    ahead = max(_DRAWN_AT_ONCE // math.prod(shape), 1)
    while True:
        yield from np.stack([s.standard_normal((ahead, *shape), np.float32) for s in streams], 1)


def random_labels(seed: int, count: int, classes: int) -> np.ndarray:
    """A random class for each sample. A larger count keeps the first ones."""
    return (random_stream(seed, "labels").random(count) * classes).astype(int)
