"""The images of a resumed run, whose files an earlier release may have read otherwise.

The run goes on with today's reading, and keeps its classes and channels. To tell a corrected
reading from changed files, the fingerprint that it stored is made again from those files: by
Pillow alone, without colour profiles, and with the masks and the other splits.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np

from nnabla_core.data import decoding
from nnabla_core.data.config import DataConfig
from nnabla_core.data.formats.choosing import open_listing
from nnabla_core.data.images import ImageSet, limited, load_images, loading_through
from nnabla_core.data.labels import UnknownClass
from nnabla_core.data.listing import Listing, Opener, Reading
from nnabla_core.data.pixel_cache import image_shape
from nnabla_core.data.tiff import TiffPage
from nnabla_core.data.values import Scale
from nnabla_core.errors import UserError
from nnabla_core.io.cache import cache_folder
from nnabla_core.io.progress import progress, say

_OLD_FINGERPRINT = re.compile(r"(\d+) images, sha256 [0-9a-f]{16}")
_READING_KEYS = ("data.split", "data.labels", "data.image_column", "data.value_range")


class _Match(NamedTuple):
    """An old fingerprint that stands for the present files, and what that says of the run."""

    fingerprint: str
    is_certain: bool
    channels: int | None = None
    labels: str = "listed"
    """The order of its classes: as listed today, by text, or none if it had none."""
    checksums: frozenset[int] = frozenset()
    """The checksum of each image as the run read it."""


class TrainedData:
    """What a checkpoint's facts and notes say of the images that it was trained on."""

    def __init__(self, facts: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
        self._stored = json.dumps([facts, notes])
        self._old = {found[0]: int(found[1]) for found in _OLD_FINGERPRINT.finditer(self._stored)}
        self._confirmed: set[str] = set()
        self._loaded: dict[str, ImageSet] = {}
        model = facts["model"] if isinstance(facts.get("model"), dict) else {}
        self._classes: Sequence[str] | None = facts.get("classes", model.get("classes"))
        self._channels: int | None = model.get("channels") or model.get("shape", [None])[0]
        self.open_keys = _READING_KEYS if self._old else ()
        """Dotted keys that may go from None to a value, as today's reading may ask for them."""

    def reading(self) -> AbstractContextManager[None]:
        """Images that are opened inside get the run's classes and channels, if they are its own."""
        return loading_through(self._load)

    def is_same(self, stored: Any) -> bool:
        """Whether a stored fingerprint stands for files that were opened in `reading`."""
        return isinstance(stored, str) and any(old in stored for old in self._confirmed)

    def _load(self, config: DataConfig) -> ImageSet:
        key = config.model_dump_json()
        if key not in self._loaded:
            try:
                self._loaded[key] = self._adapted(config)
            except UserError:
                images = self._without_lists(config)
                if images is None:
                    raise
                self._loaded[key] = images
        return self._loaded[key]

    def _adapted(self, config: DataConfig) -> ImageSet:
        images = _load_with_old_classes(config)
        return self._upgraded(images) if self._old else self._as_stored(images)

    def _without_lists(self, config: DataConfig) -> ImageSet | None:
        """The run's own images, if it never used the labels that today's reading refuses."""
        confirmed = len(self._confirmed)
        labels = config.labels or ("folders" if self._classes else "none")
        with suppress(UserError):
            images = self._adapted(config.model_copy(update={"labels": labels}))
            if len(self._confirmed) > confirmed or images.fingerprint in self._stored:
                return images
        return None

    def _as_stored(self, images: ImageSet) -> ImageSet:
        """The form of the images that has a stored fingerprint, in a run that was once upgraded."""
        assert images.config is not None
        channels = [] if images.config.channels else [self._channels or 4 - images.channels]
        others = (_with_channels(images, count) for count in channels if count in (1, 3))
        for read in itertools.chain([images], others):
            orders = (self._classes, sorted(read.classes), (), read.classes)
            forms = [_with_classes(read, classes) for classes in orders]
            stored = [form for form in forms if form.fingerprint in self._stored]
            if stored:  # a relabelled set's fingerprint contains the plain one's
                return max(stored, key=lambda form: len(form.fingerprint))
        return images

    def _upgraded(self, images: ImageSet) -> ImageSet:
        """The images for a run of an earlier release. Changed files are left to be refused."""
        assert images.config is not None
        whole = images.fingerprint.rpartition(" of ")[2].replace("checksum", "sha256")
        is_unaltered = whole in self._old
        match = _Match(whole, True) if is_unaltered else _find_match(images.config, self._old)
        if match is None:
            return images
        self._confirmed.add(match.fingerprint)
        classes = self._classes
        if classes is None:
            classes = {"none": (), "by text": sorted(images.classes)}.get(match.labels)
        kept = _with_classes(_with_channels(images, self._channels or match.channels), classes)
        if is_unaltered:
            return kept
        is_part = bool(images.config.classes or images.config.limit)
        lost_some = not is_part and len(kept) != self._old[match.fingerprint]
        gained_labels = match.labels == "none" and images.labels is not None
        pixels = (zlib.crc32(kept[index].tobytes()) for index in range(len(kept)))
        if lost_some or gained_labels or not match.checksums.issuperset(pixels):
            doubt = "" if match.is_certain else " Whether the files have changed cannot be checked."
            say(
                f"This version reads {images.config.path} differently from the one that began the "
                f"run. It goes on with the corrected reading, and keeps its classes.{doubt}"
            )
        return kept


def _load_with_old_classes(config: DataConfig) -> ImageSet:
    """data.classes may name a folder that is no class today, such as train or images."""
    try:
        return load_images(config)
    except UnknownClass:
        whole = load_images(config.model_copy(update={"classes": (), "limit": None}))
        positions = _positions_among(whole, config.classes)
        if set(positions) - {None} != set(range(len(config.classes))):
            raise
        return limited(_labelled(whole, positions, config.classes), config.limit)


def _with_channels(images: ImageSet, channels: int | None) -> ImageSet:
    assert images.config is not None
    if images.config.channels is not None or channels in (None, images.channels):
        return images
    return _load_with_old_classes(images.config.model_copy(update={"channels": channels}))


def _with_classes(images: ImageSet, classes: Sequence[str] | None) -> ImageSet:
    """The images with these classes in this order; unchanged if that would leave any out."""
    if classes is None or tuple(classes) == images.classes:
        return images
    if not classes:
        return images.relabelled(None)
    positions = _positions_among(images, classes)
    # Another random pick of the images may meet a class that the run's pick missed.
    is_pick = images.config is not None and images.config.limit is not None
    if None in positions and not (is_pick and set(positions) != {None}):
        return images
    return _labelled(images, positions, classes)


def _positions_among(images: ImageSet, classes: Sequence[str]) -> list[int | None]:
    """For each image, the position of its class among `classes`, or else of one of its folders."""
    places = {name: place for place, name in enumerate(classes)}
    if images.labels is not None and places.keys() >= set(images.classes):
        return [places[images.classes[label]] for label in images.labels]
    positions = []
    for index, name in enumerate(images.names or [""] * len(images)):
        own = [] if images.labels is None else [images.classes[images.labels[index]]]
        known = [part for part in own + name.split("/")[:-1] if part in places]
        positions.append(places[known[0]] if known else None)
    return positions


def _labelled(images: ImageSet, positions: list[int | None], classes: Sequence[str]) -> ImageSet:
    if None in positions:
        images = images.subset(np.flatnonzero([place is not None for place in positions]))
    return images.relabelled([place for place in positions if place is not None], classes)


def _find_match(config: DataConfig, old: Mapping[str, int]) -> _Match | None:
    """Read each selection of the files that an earlier release may have made."""
    assert config.path is not None
    selections = itertools.product((config.image_column, "all"), (config.split, "all/train", "all"))
    tried = set()
    uncertain = None
    for image_column, split in selections:
        variant = config.model_copy(update={"image_column": image_column, "split": split})
        with suppress(UserError), open_listing(config.path, Reading(variant)) as listing:
            selection = (listing.size, hash(tuple(listing.names or ())))
            if selection in tried or listing.size < min(old.values()):
                continue
            tried.add(selection)
            for match in _matches(listing, config, old):
                if match.is_certain:
                    return match
                uncertain = uncertain or match
    return uncertain


def _matches(listing: Listing, config: DataConfig, old: Mapping[str, int]) -> Iterator[_Match]:
    """The old fingerprints that these files give, or may give."""
    with tempfile.TemporaryFile(dir=cache_folder("images")) as file:
        pixels = np.memmap(file, np.uint8, "w+", shape=(listing.size, *image_shape(config)))
        readable, is_exact = _read_as_before(listing, config, pixels)
        # The first release passed over files without a suffix, and the second minded its case.
        names = listing.names or [""] * listing.size
        with_suffix = [row for row in readable if "." in names[row]]
        with_ending = [row for row in readable if names[row].endswith(f".{config.image_column}")]
        parts = [rows for rows in (readable, with_suffix, with_ending) if len(rows) in old.values()]
        for rows, channels in itertools.product(parts, {pixels.shape[1], 1}):
            digest = hashlib.sha256()
            for row in rows:
                digest.update(pixels[row, :channels].tobytes())
            checksums = frozenset(zlib.crc32(pixels[row, :channels].tobytes()) for row in rows)
            for source, labels in _labellings(listing, rows):
                whole = digest.copy()
                whole.update(json.dumps(labels).encode())
                fingerprint = f"{len(rows)} images, sha256 {whole.hexdigest()[:16]}"
                if fingerprint in old:
                    yield _Match(fingerprint, True, channels, source, checksums)
    for fingerprint, count in old.items():
        # Each release could read some files that the one before it skipped.
        skipped_more = config.skip_unreadable and count < len(readable)
        if skipped_more or (not is_exact and count in map(len, parts)):
            yield _Match(fingerprint, False)


def _read_as_before(
    listing: Listing, config: DataConfig, pixels: np.ndarray
) -> tuple[list[int], bool]:
    """Fill `pixels`. Returns the readable rows, and whether both releases gave just these pixels.

    They did not for float and 16-bit files, which each release scaled in its own way.
    """
    scale = Scale(config, lambda: decoding.all_values(listing.items()))
    readable = []
    is_exact = True
    for item in progress(listing.items(), "Checking the run's images", listing.size):
        content = item.content
        if isinstance(content, TiffPage) and (content.page.index or content.layer):
            continue
        values = next(decoding.all_values([item]), None)
        is_deep = values is not None and values.bands.itemsize > 1
        if isinstance(content, np.ndarray):
            is_usual_float = content.dtype.kind == "f" and config.value_range is None
            is_exact = is_exact and (is_usual_float or not is_deep)
            if np.isfinite(content).all():
                pixels[item.position] = decoding.decode(content, config, scale).pixels
                readable.append(item.position)
        elif is_deep or isinstance(content, TiffPage):
            is_exact = False
            readable.append(item.position)
        else:
            with suppress(*decoding.DECODING_ERRORS):
                pixels[item.position] = _by_pillow_alone(content, config)
                readable.append(item.position)
    return sorted(readable), is_exact


def _by_pillow_alone(open_file: Opener, config: DataConfig) -> np.ndarray:
    with open_file() as file, decoding.opened_by_pillow(file) as picture:
        decoding.draft(picture, config)
        picture.load()
        orientation = decoding.orientation_of(picture)
        return decoding.conformed(picture, config, picture.size, orientation).pixels


def _labellings(listing: Listing, rows: list[int]) -> Iterator[tuple[str, list[int] | None]]:
    """The labels that a release may have given: none, a list's, or those of a level of folders."""

    def renumbered(values: Any) -> Any:
        return np.unique(values, return_inverse=True)[1].tolist()

    yield "none", None
    if listing.labels is not None:
        yield "listed", renumbered(listing.labels.positions[rows])
        if listing.labels.column in listing.columns:  # as text, with any n/a as a class
            cells = listing.columns[listing.labels.column]()
            yield "by text", renumbered([str(cells[row]).strip() for row in rows])
    if listing.names is not None:
        for level in zip(*(listing.names[row].split("/")[:-1] for row in rows)):
            yield "by text", renumbered(level)
