"""Read and write nnabla's arrays, and notice what a user changes in a recorded graph.

nnabla keeps no record of changes that Python can read, so both watchers compare.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from operator import attrgetter

import nnabla as nn
import numpy as np
from nnabla.ext_utils import get_extension_context

from nnabla_core.errors import GraphError

_CPU = get_extension_context("cpu")
# nnabla returns an address as an unsigned long, which is too short for it on Windows.
_HAS_ADDRESSES = ctypes.sizeof(ctypes.c_ulong) == ctypes.sizeof(ctypes.c_void_p)
_FEW = 2**13  # elements; fewer compare fastest as bytes
_NEED_GRAD = attrgetter("need_grad")

# As nnabla has them, whatever `acceleration` wraps round them later.
data_of = nn.Variable.data.__get__
grad_of = nn.Variable.grad.__get__
set_grad = nn.Variable.grad.__set__
_address_of = nn.NdArray.data_ptr


class Copy:
    """A float32 copy of a variable's contents, for XLA to work from."""

    def __init__(self, variable: nn.Variable, room: np.ndarray | None = None) -> None:
        """With `room`, the copy lives in that array, and is first taken by `refresh`."""
        self.variable = variable
        self.contents = read_array(variable.data) if room is None else room

    def is_stale(self) -> bool:
        """Whether the variable differs from the copy."""
        return differs(self.variable.data, self.contents)

    def refresh(self) -> None:
        """Copy the variable's present contents."""
        data = self.variable.data
        check_shape(data, self.contents.shape)
        self.contents[...] = view_array(data)

    def write(self, contents: np.ndarray) -> None:
        """Set both the variable and the copy."""
        write_array(self.variable.data, contents)
        self.contents[...] = contents


class GraphWatch:
    """Notices `rewire_on` and changes of `need_grad` among a graph's variables."""

    def __init__(self, variables: Iterable[nn.Variable]) -> None:
        self._variables = list(variables)
        self._identities = list(map(hash, self._variables))
        self.flags = bytes(map(_NEED_GRAD, self._variables))
        """Each variable's `need_grad`, when this watch began."""

    def was_rewired(self) -> bool:
        """Whether any variable was rewired, which changes its hash."""
        return list(map(hash, self._variables)) != self._identities

    def flags_changed(self) -> bool:
        """Whether any variable's `need_grad` differs from `flags`."""
        return bytes(map(_NEED_GRAD, self._variables)) != self.flags


def check_shape(array: nn.NdArray, shape: tuple[int, ...]) -> None:
    """Refuse an array that has lost the shape for which its graph was compiled."""
    if array.shape != shape:
        raise GraphError(
            f"A variable had the shape {shape} when its graph was compiled, and now has "
            f"{array.shape}. Build and compile a graph for each shape."
        )


def differs(array: nn.NdArray, contents: np.ndarray) -> bool:
    """Whether the array differs from these float32 contents in any bit. NaN equals NaN."""
    now = view_array(array)
    if now.size < _FEW:
        return now.tobytes() != contents.tobytes()
    return not np.array_equal(now.view(np.int32), contents.view(np.int32))


def has_data(variable: nn.Variable) -> bool:
    """Whether the variable was ever given contents."""
    return bool(variable.data.modification_count or variable.data.zeroing)


def stored_type(array: nn.NdArray) -> np.dtype | None:
    """The type of the array's numbers, or None if it has never had any memory."""
    try:
        return array.dtype
    except RuntimeError:
        return None


def view_array(array: nn.NdArray) -> np.ndarray:
    """The contents as float32, to be used at once. The array keeps its type, as labels must."""
    if stored_type(array) == np.float32:
        return _memory_of(array, write_only=False)
    return np.asarray(array.get_data("r"), np.float32)


def read_array(array: nn.NdArray) -> np.ndarray:
    """A float32 copy of the contents."""
    return np.array(array.get_data("r"), np.float32)


def write_array(array: nn.NdArray, contents: np.ndarray, dtype: type = np.float32) -> None:
    """Replace the contents."""
    if dtype is np.float32:
        _memory_of(array, write_only=True)[...] = contents
    else:
        array.get_data("w", dtype)[...] = contents


def add_to_array(array: nn.NdArray, contents: np.ndarray) -> None:
    """Add to the contents."""
    if array.zeroing:
        write_array(array, contents)
    else:
        _memory_of(array, write_only=False)[...] += contents


def copy_array(source: nn.NdArray, target: nn.NdArray) -> None:
    """Give `target` the contents and the type of `source`."""
    if stored_type(source) == np.float32:
        write_array(target, view_array(source))
    else:
        target.data = source.get_data("r")


def _memory_of(array: nn.NdArray, write_only: bool) -> np.ndarray:
    """The view that `get_data` gives, in a fifth of the time. A step may touch hundreds."""
    if not (_HAS_ADDRESSES and array.size):
        return array.get_data("w" if write_only else "rw", np.float32)
    address = _address_of(array, np.float32, _CPU, write_only)
    memory = (ctypes.c_float * array.size).from_address(address)
    return np.ndarray(array.shape, np.float32, memory)
