"""What the reader of each format is given, and the listing of images that it returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import IO, Any, Callable, NamedTuple, Union

import numpy as np

from nnabla_core.data.config import DataConfig
from nnabla_core.data.tiff import TiffPage

Opener = Callable[[], IO[bytes]]
Content = Union[Opener, TiffPage, np.ndarray]
"""A picture file, one of a TIFF's several pages, or values of shape (H, W) or (H, W, C)."""
Columns = Mapping[str, Callable[[], list[Any]]]
"""For each column, a function that reads a value for each image: None where there is none."""
UNLABELLED = -1


class Item(NamedTuple):
    """One image that has not been decoded yet, and its position in the listing."""

    position: int
    name: str
    content: Content


class Labels(NamedTuple):
    """The names of the classes, and for each image its position among them or UNLABELLED."""

    positions: np.ndarray
    classes: Sequence[str]
    column: str
    """What data.labels would call their source."""


class Listing(NamedTuple):
    """The images at a path, and what is stored about each of them."""

    size: int
    items: Callable[[], Iterator[Item]]
    """Goes through the images in the order that is fastest to read. Decode each before the next."""
    labels: Labels | None = None
    names: Sequence[str] | None = None
    """File names, from the top of the folder or archive."""
    columns: Columns = MappingProxyType({})


@dataclass
class Reading:
    """The settings for reading one path, and what the user is told about it afterwards."""

    config: DataConfig
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    used_keys: set[str] = field(default_factory=set)
    value_ranges: list[tuple[float, float]] = field(default_factory=list)
    named_files: list[str] = field(default_factory=list)
    """Files that were read because a table names them. The cache watches these too."""

    def setting(self, key: str) -> Any:
        """A key that only some formats have a use for. If none asks for it, it is refused."""
        self.used_keys.add(key)
        return getattr(self.config, key)
