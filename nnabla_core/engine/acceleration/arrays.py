"""Read and write nnabla's arrays quickly. A step of a small network may touch hundreds."""

from __future__ import annotations

import ctypes

import nnabla as nn
import numpy as np
from nnabla.ext_utils import get_extension_context

_CPU = get_extension_context("cpu")
# nnabla returns an address as an unsigned long, which is too short for it on Windows.
_HAS_ADDRESSES = ctypes.sizeof(ctypes.c_ulong) == ctypes.sizeof(ctypes.c_void_p)


def stored_type(array: nn.NdArray) -> np.dtype | None:
    """None if the array has never had any memory."""
    try:
        return array.dtype
    except RuntimeError:
        return None


def read(array: nn.NdArray) -> np.ndarray:
    """A float32 view, to be used at once. The array keeps its own type, as labels must."""
    if stored_type(array) == np.float32:
        return _view(array, write_only=False)
    return array.get_data("r", np.float32)


def holds(array: nn.NdArray, contents: np.ndarray) -> bool:
    """Whether it has these float32 contents, bit for bit."""
    return bool((read(array).view(np.int32) == contents.view(np.int32)).all())


def write(array: nn.NdArray, contents: np.ndarray, dtype: type = np.float32) -> None:
    """Replace the contents."""
    if dtype is np.float32:
        _view(array, write_only=True)[...] = contents
    else:
        array.get_data("w", dtype)[...] = contents


def add(array: nn.NdArray, contents: np.ndarray) -> None:
    """Add to the contents."""
    if array.zeroing:
        write(array, contents)
    else:
        _view(array, write_only=False)[...] += contents


def copy(source: nn.NdArray, target: nn.NdArray) -> None:
    """Give `target` the contents and the type of `source`."""
    if stored_type(source) == np.float32:
        write(target, read(source))
    else:
        target.data = source.get_data("r")


def _view(array: nn.NdArray, write_only: bool) -> np.ndarray:
    """What `get_data` gives, in a fifth of the time."""
    if not (_HAS_ADDRESSES and array.size):
        return array.get_data("w" if write_only else "rw", np.float32)
    address = array.data_ptr(np.float32, _CPU, write_only)
    memory = (ctypes.c_float * array.size).from_address(address)
    return np.ndarray(array.shape, np.float32, memory)
