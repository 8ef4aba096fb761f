"""Classes: which column holds them, which images are used, and what a user calls them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnabla_core.data.formats.files import normalised
from nnabla_core.data.listing import UNLABELLED, Labels, Listing, Reading
from nnabla_core.errors import UserError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "class_name", "cls", "category")
# 007 and 3e4 are names, as they would be for a folder.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*|,[0-9]{1,2})?([eE][-+][0-9]+)?")
_MISSING = re.compile(r"|#?n/a|nan|null|#[a-z/0]+[!?]", re.IGNORECASE)  # the last is as #DIV/0!
_MISSING_NUMBER = ("na", "none", "-", "?")  # among words, these may be classes
_FEW_UNLABELLED = 0.1  # a share of the images


class UnknownClass(UserError):
    """A name that is none of the classes."""


def column_named(columns: Iterable[str], usual: Sequence[str]) -> str | None:
    """The column that has the first of the usual names, however it is capitalised or spaced."""
    spellings = {_bare(column): column for column in columns}
    found = (spellings.get(_bare(name)) for name in usual)
    return next(filter(None, found), None)


def label_column(columns: Iterable[str], origin: str, reading: Reading) -> str | None:
    """The column that data.labels names, or else one with a usual name."""
    columns = list(columns)
    given = reading.setting("labels")
    if given in (None, "none"):
        return None if given else column_named(columns, LABEL_COLUMNS)
    column = given if given in columns else column_named(columns, [given])
    if column is None:
        choices = ", ".join([*columns, "none"])
        raise UserError(f"{origin} has no column '{given}'. Set data.labels to one of {choices}.")
    return column


def labels_from(
    values: Sequence[Any], column: str, reading: Reading, names: Sequence[str] = ()
) -> Labels | None:
    """Classes from a name, a whole number or a one-hot vector for each image.

    With `names`, numbers are positions among them.
    """
    texts = [_as_text(value) for value in values]
    if None in texts:
        row = texts.index(None)
        problem = f"The column '{column}' holds no classes, but values such as {values[row]!r:.60}"
        if reading.config.labels is not None or 2 * texts.count(None) <= len(texts):
            raise UserError(f"{problem}. Correct it, or set data.labels to another or to none.")
        reading.notices.append(f"{problem}.")
        return None
    distinct = {text for text in texts if text}
    numbers = set(filter(_is_whole, distinct))
    if numbers and all(text.lower() in _MISSING_NUMBER for text in distinct - numbers):
        distinct = numbers
    labels = labels_of([text if text in distinct else None for text in texts], column)
    if labels is None:
        return None
    if names and distinct == numbers:
        if not 0 <= int(labels.classes[0]) <= int(labels.classes[-1]) < len(names):
            raise UserError(
                f"The column '{column}' runs from {labels.classes[0]} to {labels.classes[-1]}, "
                f"but {reading.config.path} names {len(names)} classes."
            )
        return labels._replace(classes=[names[int(number)] for number in labels.classes])
    _mention_doubtful(sorted(distinct - numbers), len(numbers), column, reading)
    return labels


def labels_of(names: Sequence[str | None], column: str) -> Labels | None:
    """Classes from each image's class name or None. If all are numbers, 2 comes before 10."""
    classes = sorted({name for name in names if name is not None})
    if not classes:
        return None
    if all(map(_is_whole, classes)):
        classes.sort(key=int)
    positions: dict[str | None, int] = {name: place for place, name in enumerate(classes)}
    return Labels(np.array([positions.get(name, UNLABELLED) for name in names]), classes, column)


def chosen_images(listing: Listing, reading: Reading) -> tuple[np.ndarray, Labels | None]:
    """Which images are used, as a mask, and the listing's labels if they hold for those."""
    config = reading.config
    labels = listing.labels
    if config.classes:
        wanted = positions_named(config.classes, [] if labels is None else labels.classes)
        assert labels is not None
        return np.isin(labels.positions, wanted), labels
    everything = np.ones(listing.size, bool)
    if labels is None or UNLABELLED not in labels.positions:
        return everything, labels

    lacking = np.flatnonzero(labels.positions == UNLABELLED)
    example = f"row {lacking[0]}" if listing.names is None else listing.names[lacking[0]]
    problem = f"{len(lacking):,} of the {listing.size:,} images have no class, as {example}"
    if config.labels is None:
        is_mostly_loose = labels.column == "folders" and 2 * len(lacking) > listing.size
        if is_mostly_loose or len(labels.classes) == 1:
            reading.notices.append(f"{problem}, so all are read without classes (data.labels).")
            return everything, None
        if len(lacking) > max(_FEW_UNLABELLED * listing.size, 1):
            raise UserError(
                f"In {config.path}, {problem}. Set data.labels={labels.column} to leave those "
                "out, or data.labels=none to read all without classes."
            )
    reading.warnings.append(f"{problem}. They are left out; data.labels=none reads all.")
    return labels.positions != UNLABELLED, labels


def is_conditional(wanted: bool | None, classes: Sequence[str]) -> bool:
    """Whether a model takes labels: as model.conditional says, or if there are several classes."""
    if wanted and not classes:
        raise UserError(
            "model.conditional is true, but the data has no labels. "
            "Put each class of images in a sub-folder, or set model.conditional=false."
        )
    return len(classes) > 1 if wanted is None else wanted


def class_positions(labels: Any, count: int, classes: Sequence[str]) -> np.ndarray:
    """The positions in `classes` of one label or of `count` labels, as an array of `count`.

    A label is a class's name, and 3 names the class "3" or "003". Among classes that are named
    by words, a number is a position.
    """
    if not classes:
        raise UserError("This model is unconditional, so it takes no label.")
    if np.shape(labels) not in ((), (count,)):
        raise UserError(f"labels has shape {np.shape(labels)}; give one value, or {count}.")
    positions = _by_name(classes)
    is_confusing = all(map(_is_whole, classes)) or any(p in positions for p in range(len(classes)))
    if not is_confusing:
        for place in range(len(classes)):
            positions.update(dict.fromkeys((place, str(place)), place))
    each = np.broadcast_to(np.array(labels, object), count)
    return np.array(_looked_up(each, positions, classes), int)


def positions_named(names: Iterable[str], classes: Sequence[str]) -> list[int]:
    """The positions in `classes` of the classes of these names."""
    return _looked_up(names, _by_name(classes), classes)


def _by_name(classes: Sequence[str]) -> dict[Any, int]:
    positions: dict[Any, int] = {}
    for place, name in enumerate(classes):
        positions[name] = place
        if _is_whole(name):
            positions.setdefault(str(int(name)), place)
            positions[int(name)] = positions[str(int(name))]
    return positions


def _looked_up(
    labels: Iterable[Any], positions: dict[Any, int], classes: Sequence[str]
) -> list[int]:
    try:
        return [positions[label] for label in labels]
    except KeyError as error:
        choices = f"Choose from {list(classes)}" if classes else "The images have none"
        raise UnknownClass(f"There is no class {error.args[0]!r}. {choices}.") from None


def _as_text(value: Any) -> str | None:
    """One spelling of a label: "" if it is missing, None for a fraction or a vector not one-hot."""
    if isinstance(value, list):
        if len(value) == 1:
            return _as_text(value[0])
        if value.count(0) == len(value):
            return ""
        is_one_hot = value.count(1) == 1 and value.count(0) == len(value) - 1
        return str(value.index(1)) if is_one_hot else None
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        value = normalised(value).strip()
        if _NUMBER.fullmatch(value) and not _is_whole(value):
            value = float(value.replace(",", "."))
    if value is None or _MISSING.fullmatch(str(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, (str, int)) else None


def _mention_doubtful(words: Sequence[str], numbers: int, column: str, reading: Reading) -> None:
    """Owl beside owl, or one word among numbers, may be a slip. It may be meant, so it stays."""
    if 0 < len(words) < numbers:
        reading.warnings.append(f"The column '{column}' has numbers and the class '{words[0]}'.")
    spellings: dict[str, str] = {}
    for name in words:
        twin = spellings.setdefault(_bare(name), name)
        if twin != name and len(_bare(name)) > 1:
            reading.warnings.append(f"The column '{column}' has both '{twin}' and '{name}'.")
            return


def _is_whole(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _bare(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
