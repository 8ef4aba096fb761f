"""Give each picture its partner, such as its mask, by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Callable

import numpy as np

from nnabla_core.data.config import DataConfig
from nnabla_core.data.images import ImageSet, load_images
from nnabla_core.data.names import split_in, without_mask_words, words
from nnabla_core.errors import UserError

_Words = tuple[str, ...]


def open_paired(
    images: ImageSet,
    path: Path,
    channels: int | None = 1,
    key: str = "mask",
    for_training: bool = False,
    **reading: Any,
) -> ImageSet:
    """The partner of each of `images` among the pictures at `path`, at the same size.

    The partner of 1.jpg is 1.png, 1_mask.png or mask_1.png. The rows of arrays and tables have
    no names, and pair in order. Messages call the partners `key`. `reading` has more keys of a
    data section. `for_training`, no picture may serve all, nor be both a partner and an image.
    """
    if not path.exists():
        raise UserError(f"{key}={path} does not exist.")
    _, _, height, width = images.shape
    lie_together = images.config is not None and images.config.path == path.resolve()
    kind = "masks" if lie_together else "all"
    keys = {"path": path, "size": (height, width), "channels": channels, "image_column": kind}
    names = images.names
    data = images.config or DataConfig()
    # Names say which split a partner is of. Rows must be read from the same one.
    keys["split"] = data.split if for_training and names is None else "all"
    partners = load_images(DataConfig(labels="none").changed({**keys, **reading}))
    if for_training and not lie_together:
        _refuse_partners_among(images, path, key)
    partner_names = partners.names
    if not for_training and len(partners) == 1 and (len(images) == 1 or not path.is_dir()):
        return partners.subset(np.zeros(len(images), int))
    if names is not None and partner_names is not None:
        positions = pair_by_name(names, partner_names, f"{key}={path}")
        if for_training and data.path is not None:
            for name, position in zip(names, positions):
                partner = f"{path.name}/{partner_names[position]}"
                _refuse_another_split(f"{data.path.name}/{name}", partner, key)
        return partners.subset(positions)
    partners = images.same_rows_of(partners) if for_training else partners
    if len(partners) != len(images):
        raise UserError(
            f"There are {len(images)} images, and {key}={path} has {len(partners)}. "
            "Give one for each."
        )
    return partners


def _refuse_another_split(name: str, partner: str, key: str) -> None:
    """Splits often number their files alike, so val/1.jpg would get the sketch of train/1.jpg."""
    own, theirs = (_split_of(path.rpartition("/")[0]) for path in (name, partner))
    if own and theirs and own != theirs:
        raise UserError(f"{key}: {partner} is of another split than {name}. Give that split's own.")


@lru_cache(maxsize=64)
def _split_of(folder: str) -> str:
    """The split that the innermost of these folders names, or an empty text."""
    return next(filter(None, (split_in(name)[0] for name in reversed(folder.split("/")))), "")


def _refuse_partners_among(images: ImageSet, path: Path, key: str) -> None:
    folder = None if images.config is None else images.config.path
    if folder is not None and path.is_relative_to(folder):
        inside = f"{path.relative_to(folder).as_posix()}/"
        if any(name.startswith(inside) for name in images.names or ()):
            raise UserError(
                f"{key}={path} lies inside data.path, so its pictures would be trained on too. "
                "Point data.path at the folder of the pictures alone."
            )


def pair_by_name(names: Sequence[str], partners: Sequence[str], origin: str) -> np.ndarray:
    """For each file name, the position of its partner. None or several is an error.

    Names are compared without their suffix: first whole, then without what all of one side share,
    such as _mask, and last without their folders.
    """
    own = [_words(name) for name in names]
    theirs = [_words(name) for name in partners]
    own_stems = [_words(PurePosixPath(name).name) for name in names]
    their_stems = [_words(PurePosixPath(name).name) for name in partners]
    attempts = [
        _candidates(trim_own(left), trim_theirs(right))
        for left, right in [(own, theirs), (own_stems, their_stems)]
        for trim_own, trim_theirs in _TRIMMINGS
    ]
    best = max(attempts, key=_merit)  # the first, among equals
    best = [_closest(name, found, partners) for name, found in zip(names, best)]
    for name, found in zip(names, best):
        if not found:
            stem = PurePosixPath(name).stem
            lacking = sum(not candidates for candidates in best)
            raise UserError(
                f"{origin} has no picture for {lacking} of the {len(names)} images, as {name}. "
                f"Name that one {stem}.png, or give all one ending, as in {stem}_mask.png."
            )
        if len(found) > 1:
            both = f"{partners[found[0]]} and {partners[found[1]]}"
            raise UserError(f"{origin} has both {both} for {name}. Keep one.")
    positions = [found[0] for found in best]
    users: dict[int, str] = {}
    for name, position in zip(names, positions):
        other = users.setdefault(position, name)
        if PurePosixPath(other).with_suffix("") != PurePosixPath(name).with_suffix(""):
            raise UserError(f"{origin} has only {partners[position]} for {other} and {name}.")
    return np.array(positions)


def _merit(candidates: list[list[int]]) -> int:
    """The names that have a partner. Names that share their candidates count as one."""
    return len(set(map(tuple, filter(None, candidates))))


def _closest(name: str, found: list[int], partners: Sequence[str]) -> list[int]:
    """Where candidates differ only in spelling, as 1.png and 01.png do, those spelled as `name`."""
    if len({_words(partners[position]) for position in found}) > 1:
        return found
    stem = PurePosixPath(name).stem
    return [p for p in found if PurePosixPath(partners[p]).stem == stem] or found


def _words(name: str) -> _Words:
    return words(str(PurePosixPath(name).with_suffix("")))


def _without_shared_ends(names: list[_Words]) -> list[_Words]:
    """Names without the words that all begin or end with. Numbers always stay."""
    for end, rest in ((0, slice(1, None)), (-1, slice(None, -1))):
        while min(map(len, names)) > 1 and len({name[end] for name in names}) == 1:
            if names[0][end].isdecimal():
                break
            names = [name[rest] for name in names]
    return names


def _without_mask_words(names: list[_Words]) -> list[_Words]:
    return [without_mask_words(name) for name in names]


_Trimming = Callable[[list[_Words]], list[_Words]]
_TRIMMINGS: list[tuple[_Trimming, _Trimming]] = [
    (list, _without_mask_words),
    (list, list),
    (_without_mask_words, _without_mask_words),
    (list, _without_shared_ends),
    (_without_shared_ends, _without_shared_ends),
]


def _candidates(names: list[_Words], partners: list[_Words]) -> list[list[int]]:
    positions = defaultdict(list)
    for position, partner in enumerate(partners):
        positions[partner].append(position)
    return [positions.get(name, []) for name in names]
