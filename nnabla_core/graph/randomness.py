"""Borrow nnabla's two global random generators, and hand them back to the user."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np


@dataclass
class _SavedState:
    """A stream's generator state, kept while the generator serves another stream."""

    value: Any = None


_ACTIVE = [_SavedState()]  # the user's own stream, then those that were entered


class InitializerStream:
    """The random numbers of one engine's initial weights.

    nnabla's initializers keep a reference to its global generator, and may have been made
    anywhere. So the generator stays, and its state is exchanged for this stream's.
    """

    def __init__(self, seed: int) -> None:
        self._generator = nn.random.prng
        self._state = _SavedState(np.random.RandomState(seed).get_state())

    @contextmanager
    def active(self) -> Iterator[None]:
        """Inside, initializers draw from this stream."""
        # A call of nn.seed replaces the generator. Whoever made it since wants that seed.
        if nn.random.prng is not self._generator:
            yield
            return
        outer = _ACTIVE[-1]
        _exchange(self._generator, outer, self._state)
        _ACTIVE.append(self._state)
        try:
            yield
        finally:
            _ACTIVE.pop()
            _exchange(self._generator, self._state, outer)


def _exchange(
    generator: np.random.RandomState, leaving: _SavedState, entering: _SavedState
) -> None:
    if leaving is not entering:
        leaving.value = generator.get_state()
        generator.set_state(entering.value)


@contextmanager
def function_seed(seed: int) -> Iterator[None]:
    """Inside, random functions such as F.randn start from this seed.

    That generator's state cannot be read. So afterwards it goes on from a seed that it drew
    itself: the user's numbers still follow from the user's own seed, and from no other.
    """
    draw = F.randint(0, 2**31 - 1, (1,))
    draw.forward()
    nn.random.set_function_seed(seed)
    try:
        yield
    finally:
        nn.random.set_function_seed(int(draw.d[0]))
