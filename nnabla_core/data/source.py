"""What the reader of each format is given, and what it provides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Callable, NamedTuple, Union

import numpy as np

from nnabla_core.data.config import DataConfig

Opener = Callable[[], IO[bytes]]
Content = Union[Opener, np.ndarray]
"""A picture file, or values of shape (H, W) or (H, W, C)."""


class Item(NamedTuple):
    """One image that has not been decoded yet, and its position in the set."""

    position: int
    name: str
    content: Content


class Labels(NamedTuple):
    """The names of the classes, and for each image its position among them."""

    positions: np.ndarray
    classes: Sequence[str]


class Source(NamedTuple):
    """A set of images. `items()` goes through them in the order that is fastest to read."""

    size: int
    items: Callable[[], Iterator[Item]]
    labels: Labels | None = None


@dataclass
class Reading:
    """The settings for reading one source, and what the user is told about it afterwards."""

    config: DataConfig
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    used_keys: set[str] = field(default_factory=set)

    def setting(self, key: str) -> Any:
        """A key that only some sources have a use for. If none asks for it, the user is told."""
        self.used_keys.add(key)
        return getattr(self.config, key)
