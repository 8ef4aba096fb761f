"""Which column of a table holds the classes, and the classes that its values stand for."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnabla_core.data.formats.files import normalised
from nnabla_core.data.source import Labels, Reading
from nnabla_core.errors import UserError

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "class_name", "cls", "category")
# 007 and 3e4 are names, as they would be for a folder.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+][0-9]+)?")


def column_named(columns: Iterable[str], usual: Sequence[str]) -> str | None:
    """The column that has the first of the usual names, however it is capitalised or spaced."""
    spellings = {_bare(column): column for column in columns}
    found = (spellings.get(_bare(name)) for name in usual)
    return next(filter(None, found), None)


def label_column(columns: Sequence[str], origin: str, reading: Reading) -> str | None:
    """The column that data.labels names, or else one with a usual name."""
    given = reading.setting("labels")
    if given is None:
        return column_named(columns, _LABEL_COLUMNS)
    column = given if given in columns else column_named(columns, [given])
    if column is None:
        raise UserError(
            f"{origin} has no column '{given}'. Set data.labels to one of {', '.join(columns)}."
        )
    return column


def labels_from(
    values: Sequence[Any], origin: str, reading: Reading, names: Sequence[str] = ()
) -> Labels | None:
    """Classes from a name or a whole number for each image. With `names`, numbers point there."""
    texts = [_as_text(value) for value in values]
    missing = texts.count("")
    if missing:
        reading.warnings.append(
            f"{origin} gives no class (a name or a whole number) for {missing:,} of the "
            f"{len(texts):,} images, so there are no classes."
        )
        return None
    if not all(map(_NUMBER.fullmatch, set(texts))):
        classes, positions = np.unique(texts, return_inverse=True)
        _mention_doubtful(classes.tolist(), origin, reading)
        return Labels(positions, classes.tolist())
    numbers, positions = np.unique([int(text) for text in texts], return_inverse=True)
    if not names:
        return Labels(positions, [str(number) for number in numbers])
    if not 0 <= numbers[0] <= numbers[-1] < len(names):
        raise UserError(
            f"The labels of {origin} run from {numbers[0]} to {numbers[-1]}, "
            f"but it names {len(names)} classes."
        )
    return Labels(positions, [names[number] for number in numbers])


def _as_text(value: Any) -> str:
    """One spelling of a label. Empty for what is no class: nothing, a fraction, or a list."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        value = normalised(value).strip()
        if _NUMBER.fullmatch(value) and not value.isdigit():  # long ids are not rounded
            value = float(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, (str, int)) else ""


def _mention_doubtful(classes: Sequence[str], origin: str, reading: Reading) -> None:
    """A slip in typing, or an n/a among numbers, would become a class without a word."""
    words = [name for name in classes if not _NUMBER.fullmatch(name)]
    if len(words) < len(classes):
        reading.warnings.append(
            f"{origin} has numbers and also text, as '{words[0]}'. Each is taken as a class."
        )
    spellings: dict[str, str] = {}
    for name in classes:
        twin = spellings.setdefault(_bare(name), name)
        if twin != name:
            reading.warnings.append(f"{origin} has '{twin}' and '{name}', which are two classes.")
            return


def _bare(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
