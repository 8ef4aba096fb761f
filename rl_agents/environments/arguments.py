"""NumPy arrays among an environment's arguments, in a form that a run's YAML keeps."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np


def packed(value: Any) -> Any:
    """The value with each array as {ndarray: its list, dtype: its name}."""
    if isinstance(value, np.ndarray):
        return {"ndarray": value.tolist(), "dtype": str(value.dtype)}
    if type(value) is dict:
        return {key: packed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(packed, value))
    return value


def unpacked(value: Any) -> Any:
    """The inverse of `packed`. It is a copy, since an environment may change what it is given."""
    if type(value) is dict and value.keys() == {"ndarray", "dtype"}:
        return np.array(value["ndarray"], value["dtype"])
    if type(value) is dict:
        return {key: unpacked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(unpacked, value))
    return copy.deepcopy(value)
