"""The class labels that a user hands to a conditional model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnabla_core.errors import UserError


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
    numbered = {int(name): place for place, name in enumerate(classes) if _is_number(name)}
    could_be_confused = any(0 <= number < len(classes) for number in numbered)
    if not could_be_confused and not all(map(_is_number, classes)):
        numbered.update({place: place for place in range(len(classes))})
    named = {str(number): place for number, place in numbered.items()}
    named.update({name: place for place, name in enumerate(classes)})
    positions: dict[Any, int] = {**named}
    positions.update({number: named[str(number)] for number in numbered})

    each = np.broadcast_to(np.array(labels, object), count)
    unknown = [label for label in each if label not in positions]
    if unknown:
        raise UserError(f"There is no class {unknown[0]!r}. Choose from {list(classes)}.")
    return np.array([positions[label] for label in each], int)


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()
