"""The random numbers of sampling. Each sample has its own streams, so its batch does not matter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnabla_core.data import random_stream

_DRAWN_AT_ONCE = 256  # per sample: a call for each point and step would outlast the network


@dataclass(frozen=True)
class Streams:
    """The random streams of a set of samples: the first `per_seed` samples of each seed."""

    seeds: Sequence[int]
    per_seed: int = 1

    def __len__(self) -> int:
        return len(self.seeds) * self.per_seed

    def normal(
        self, purpose: str, rows: Iterable[int], shape: tuple[int, ...]
    ) -> Iterator[np.ndarray]:
        """Endless arrays (rows, *shape) of standard normal noise."""
        places = [divmod(int(row), self.per_seed) for row in rows]
        streams = [random_stream(self.seeds[seed], purpose, index) for seed, index in places]
        ahead = max(_DRAWN_AT_ONCE // math.prod(shape), 1)
        while True:
            draws = [stream.standard_normal((ahead, *shape), np.float32) for stream in streams]
            yield from np.stack(draws, axis=1)

    def labels(self, classes: int) -> np.ndarray:
        """A random class for each sample. More samples of a seed keep its first ones."""
        uniform = [random_stream(seed, "labels").random(self.per_seed) for seed in self.seeds]
        return (np.concatenate(uniform) * classes).astype(int)
