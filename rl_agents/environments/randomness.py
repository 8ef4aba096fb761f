"""Give each environment its own copy of the global random generators."""

from __future__ import annotations

import random

import numpy as np


class GlobalGenerators:
    """Inside `with`, `np.random.*` and `random.*` draw from this object's streams.

    An environment that uses them then repeats under a seed. It disturbs neither the other
    instances nor the user's own program.
    """

    def __init__(self, seed: int) -> None:
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()

    def seed(self, seed: int) -> None:
        """Start both streams anew. Call this inside `with`."""
        np.random.seed(seed % 2**32)
        random.seed(seed)

    def _swap(self) -> None:
        numpy = np.random.get_bit_generator()
        python = random.getstate()
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy = numpy
        self._python = python
