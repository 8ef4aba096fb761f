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

    An integer is a position. Text is a name, or a position if no class has that name.
    """
    if not classes:
        raise UserError("This model is unconditional, so it takes no label.")
    if np.shape(labels) not in ((), (count,)):
        raise UserError(f"labels has shape {np.shape(labels)}; give one value, or {count}.")
    positions: dict[Any, int] = {}
    for position, name in enumerate(classes):
        positions[position] = position
        positions.setdefault(str(position), position)
        positions[name] = position
    each = np.broadcast_to(np.array(labels, object), count)
    unknown = [label for label in each if label not in positions]
    if unknown:
        raise UserError(f"There is no class {unknown[0]!r}. Choose from {list(classes)}.")
    return np.array([positions[label] for label in each])
