"""Copy between nnabla's variables and NumPy."""

from __future__ import annotations

import nnabla as nn
import numpy as np


def read_array(variable: nn.Variable) -> np.ndarray:
    """A float32 copy of the contents."""
    return np.array(variable.data.get_data("r"), np.float32)


def write_array(variable: nn.Variable, value: np.ndarray) -> None:
    """Set the contents, as float32."""
    variable.data.get_data("w", np.float32)[...] = value


def has_data(variable: nn.Variable) -> bool:
    """Whether the variable was ever given contents."""
    return bool(variable.data.modification_count or variable.data.zeroing)
