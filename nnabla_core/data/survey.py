"""A quick look at a set of pictures, before its size and channels are chosen."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnabla_core.data.config import DataConfig
from nnabla_core.data.decoding import DECODING_ERRORS, Decoded, decode
from nnabla_core.data.formats.choosing import open_listing
from nnabla_core.data.images import BUNDLED, open_data
from nnabla_core.data.labels import chosen_images
from nnabla_core.data.listing import Reading
from nnabla_core.data.values import Scale, Values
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


class _OwnScale(Scale):
    """Stretches each image on its own, since finding the set's scale would read them all."""

    def range_of(self, values: Values) -> tuple[float, float]:
        darkest = float(values.bands.min())
        brightest = float(values.bands.max())
        return darkest, brightest if brightest > darkest else darkest + 1


def survey(data: DataConfig) -> Survey:
    """Decode a few of the pictures. What is wrong with any is reported when the set is opened."""
    path = data.path or BUNDLED
    if data.synthetic or not path.exists():
        return _by_opening(data)
    tiny = data.changed({"path": path, "size": _THUMBNAIL, "channels": 3})
    reading = Reading(tiny)
    scale = _OwnScale(tiny, lambda: iter(()))
    pictures: list[Decoded] = []
    with waiting("Looking at the pictures"), open_listing(path, reading) as listing:
        chosen, labels = chosen_images(listing, reading)
        count = int(chosen.sum())
        passed = min(count, _MOST_PASSED)
        items = (item for item in listing.items() if chosen[item.position])
        for item in islice(items, 0, passed, math.ceil(passed / _LOOKED_AT) or 1):
            with suppress(*DECODING_ERRORS):
                pictures.append(decode(item.content, tiny, scale))
    if not pictures:
        return _by_opening(data)
    width, height = np.median([picture.stored_size for picture in pictures], axis=0)
    transparent_share = np.mean([picture.lost_transparency for picture in pictures])
    sizes = [] if labels is None else np.bincount(labels.positions[chosen]).tolist()
    class_sizes = tuple(filter(None, sizes))
    count = min(count, data.limit or count)
    is_transparent = bool(transparent_share > 0.5)
    is_flat = _flat_share(pictures) > _FLAT_SHARE
    return Survey(count, round(height), round(width), is_transparent, is_flat, class_sizes)


def _flat_share(pictures: list[Decoded]) -> float:
    """The share of pixels that have just the colour of the next one."""
    pixels = np.stack([picture.pixels for picture in pictures])  # (N, C, H, W)
    return float(np.mean((pixels[..., 1:] == pixels[..., :-1]).all(axis=1)))


def _by_opening(data: DataConfig) -> Survey:
    """For synthetic images, and for a set with nothing to decode, whose error this raises."""
    return Survey(len(open_data(data)), data.height, data.width, is_transparent=False)
