"""Conversions and checks that NVIDIA's PyTorch and TensorFlow layouts share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnabla_core import UserError

WHOLE_BATCH = 1024
"""The stddev_group for NVIDIA's "no groups": its nearest divisor is any usual batch size."""


def label_embedding(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A dense layer on one-hot labels, with weight (classes, width), as a table of embeddings.

    The layer gives weight / sqrt(classes) + bias. That is normalised next, so its scale is free,
    and the table is kept at unit variance like every other weight.
    """
    return weight + bias * math.sqrt(len(weight))


def require(setting: str, value: Any, *supported: Any) -> None:
    """Refuse, by name, a setting that our networks cannot reproduce."""
    if not any(np.array_equal(value, option) for option in supported):
        options = " or ".join(map(repr, supported))
        raise UserError(f"Its {setting} is {value!r:.80}, and only {options} is supported.")
