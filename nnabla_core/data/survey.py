"""A quick look at a set of pictures, before its size and channels are chosen."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnabla_core.data.config import DataConfig
from nnabla_core.data.decoding import DECODING_ERRORS, Decoded, decode
from nnabla_core.data.depth import RoughScale
from nnabla_core.data.formats.choosing import open_source
from nnabla_core.data.images import BUNDLED, open_data
from nnabla_core.data.source import Labels, Reading
from nnabla_core.io.progress import waiting

_LOOKED_AT = 64
_THUMBNAIL = 32
_FLAT_SHARE = 0.25
_MOST_PASSED = 5000  # an archive or a table may have to be read up to the last of them


@dataclass(frozen=True)
class Survey:
    """What is typical of a set's pictures as they are stored."""

    count: int
    height: int
    width: int
    is_transparent: bool
    """Whether most have pixels that are not opaque."""
    is_flat: bool = False
    """Whether much is of one plain colour, as in drawings, or in things on a plain background."""
    class_sizes: tuple[int, ...] = ()
    """How many pictures each class has."""


def survey(data: DataConfig) -> Survey:
    """Decode a few of the pictures. What is wrong with any is reported when the set is opened."""
    path = data.path or BUNDLED
    if data.synthetic or not path.exists():
        return _by_opening(data)
    tiny = data.changed({"path": path, "size": _THUMBNAIL, "channels": 3})
    reading = Reading(tiny)
    scale = RoughScale(reading)  # finding the true scale of deep pictures would read them all
    pictures: list[Decoded] = []
    with waiting("Looking at the pictures"), open_source(path, reading) as source:
        passed = min(source.size, _MOST_PASSED)
        for item in islice(source.items(), 0, passed, math.ceil(passed / _LOOKED_AT) or 1):
            with suppress(*DECODING_ERRORS):
                pictures.append(decode(item.content, tiny, scale))
        class_sizes = _class_sizes(source.labels, data.classes)
    if not pictures:
        return _by_opening(data)
    width, height = np.median([picture.former_size for picture in pictures], axis=0)
    transparent_share = np.mean([picture.lost_transparency for picture in pictures])
    count = sum(class_sizes) or source.size
    count = min(count, data.limit or count)
    is_transparent = bool(transparent_share > 0.5)
    is_flat = _flat_share(pictures) > _FLAT_SHARE
    return Survey(count, round(height), round(width), is_transparent, is_flat, class_sizes)


def _flat_share(pictures: list[Decoded]) -> float:
    """The share of pixels that have just the colour of the next one."""
    pixels = np.stack([picture.pixels for picture in pictures])  # (N, C, H, W)
    return float(np.mean((pixels[..., 1:] == pixels[..., :-1]).all(axis=1)))


def _class_sizes(labels: Labels | None, wanted: tuple[str, ...]) -> tuple[int, ...]:
    if labels is None:
        return ()
    sizes = zip(labels.classes, np.bincount(labels.positions))
    return tuple(int(size) for name, size in sizes if not wanted or name in wanted)


def _by_opening(data: DataConfig) -> Survey:
    """For synthetic images, and for a set with nothing to decode, whose error this raises."""
    return Survey(len(open_data(data)), data.height, data.width, is_transparent=False)
