"""What every kind of image source provides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Callable, NamedTuple, Union

import numpy as np

from nnabla_core.data.decoding import Target


class Unreadable(NamedTuple):
    name: str
    reason: str


Decoded = Union[np.ndarray, Unreadable]


@dataclass(frozen=True)
class Source:
    count: int
    decode: Callable[[Target], Iterator[Decoded]]
    """One result for each image, in order."""
    labels: np.ndarray | None = None
    classes: Sequence[str] = ()
    notes: Sequence[str] = ()
    """What the user should know about how the source was read."""
