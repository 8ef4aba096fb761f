"""Keep nnabla's arrays on XLA's device for as long as nothing on the host can see them.

Whatever could read or write an array first *releases* it: the device's contents are written back if
they are newer, and dropped. An array stays on the host while the script holds it, or a NumPy view
of it. That needs every access to have been seen, so only `nnabla-lab run` turns this on.

An array is named by the hash of its NdArray, which is its address.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Set
from functools import partial
from typing import Any, Callable
from weakref import WeakValueDictionary

import nnabla as nn
import numpy as np
from nnabla.function import Function
from nnabla.utils import dlpack

from nnabla_core.engine.acceleration.hooks import NAMES_ARRAYS, Hooks, reader
from nnabla_core.engine.variables import data_of, grad_of, view_array, write_array
from nnabla_core.engine.xla import segments

is_on = False

# The functions of `nn.grad` give their inputs' arrays to variables that are gone after the call.
_SHARES_BRIEFLY = "nnabla.backward_function."

_cells: WeakValueDictionary[int, Cell] = WeakValueDictionary()
_on_device: set[int] = set()
_bases: dict[int, int] = {}
"""For each array that views another's memory, as a reshape does, that other array."""
_pinned: set[int] = set()
"""The arrays that were shared in a way that cannot be followed. They stay on the host."""
_twinned: set[int] = set()
"""The arrays of the variables of which the script has made unlinked twins."""
_lent: dict[int, list[tuple[Any]]] = {}
"""By array, the NdArrays and NumPy views of it that the script was given, and may still hold."""
_lendings_until_sweep = 0
_lock = threading.RLock()  # a script's data loaders may use nnabla in threads of their own


class Cell:
    """One array's contents on the device, if it has any there."""

    def __init__(self, array: nn.NdArray) -> None:
        self.array = array
        self.key = hash(array)
        self.value: Any = None
        self.was_swapped = False
        """Whether a variable that had this array has been given another."""
        self._unwritten_type: type | None = None
        """If the device's contents are newer than the host's, the type to write them back in."""

    def __del__(self) -> None:
        self.release()

    def fetch(self) -> Any:
        """The contents, for XLA. Later changes to the array do not reach them."""
        if self.value is not None:
            return self.value
        release(self.key)  # of the array that it views
        value = segments.to_device(view_array(self.array))
        if self.may_stay():
            self.value = value
            _on_device.add(self.key)
        return value

    def store(self, value: Any, dtype: type = np.float32) -> None:
        """Replace the contents with a result of XLA's."""
        self.value = value
        self._unwritten_type = dtype
        _on_device.add(self.key)
        if not self.may_stay():
            release(_bases.get(self.key, 0))
            self.release()

    def may_stay(self) -> bool:
        """Whether nothing could see the host's contents unnoticed."""
        return not (self.key in _pinned or self.key in _bases or is_lent(self.key))

    def release(self) -> None:
        """Leave the contents on the host alone."""
        with _lock:
            if self._unwritten_type is not None:
                write_array(self.array, segments.to_host(self.value), self._unwritten_type)
            self.forget()

    def forget(self) -> None:
        """Drop the device's contents, because the array is about to be overwritten."""
        if self.value is not None:
            _on_device.discard(self.key)
        self.value = None
        self._unwritten_type = None


def cell_of(array: nn.NdArray) -> Cell:
    """The array's one cell. It is released when its last user drops it."""
    cell = _cells.get(hash(array))
    if cell is None:
        cell = Cell(array)
        _cells[cell.key] = cell
    return cell


def is_empty() -> bool:
    """Whether no array is on the device."""
    return not _on_device


def release(key: int) -> None:
    """Release an array, and any that it views."""
    if key in _on_device or key in _bases:
        release_all(set(with_bases([key])))


def release_all(keys: Set[int] = _on_device) -> None:
    """Release these arrays, or all."""
    for key in _on_device & keys:
        cell = _cells.get(key)
        if cell is not None:
            cell.release()


def with_bases(keys: Iterable[int]) -> Iterator[int]:
    """The arrays, and all those that they view."""
    for key in keys:
        chain = [key]
        while chain[-1] in _bases and _bases[chain[-1]] not in chain:
            chain.append(_bases[chain[-1]])
        yield from chain


def note_views(function: Any, inputs: Iterable[nn.Variable], outputs: list[nn.Variable]) -> None:
    """Note which outputs of a function are in the memory of its inputs."""
    for position, variable in enumerate(inputs):
        if is_on and function.inplace_data(position):
            view = hash(data_of(outputs[function.inplace_data_with(position)]))
            release(view)
            _bases[view] = hash(data_of(variable))


def is_lent(key: int) -> bool:
    """Whether the script holds an NdArray or a NumPy view of this array."""
    if key not in _lent:
        return False
    with _lock:
        loans = _lent.get(key, [])
        while loans and not _is_held(loans[-1]):
            loans.pop()
        if not loans:
            _lent.pop(key, None)
        return bool(loans)


def sweep_loans() -> None:
    """Drop what the script no longer holds, so that nnabla can free it."""
    global _lendings_until_sweep
    with _lock:
        for key, loans in list(_lent.items()):
            loans[:] = filter(_is_held, loans)
            if not loans:
                del _lent[key]
        _lendings_until_sweep = sum(map(len, _lent.values())) + 8


def may_be_read_unlinked(keys: Set[int]) -> bool:
    """Whether another graph could have a leaf with one of these arrays."""
    return not (is_on and _twinned.isdisjoint(keys) and _pinned.isdisjoint(keys))


def start(hooks: Hooks) -> None:
    """Watch every way in which a script can reach an array."""
    global is_on
    is_on = True
    for name, array_of in (("data", data_of), ("grad", grad_of)):
        hooks.after_reading(nn.Variable, name, _lend_array)
        hooks.before_writing(nn.Variable, name, partial(_swap, array_of))
    hooks.after_reading(nn.NdArray, "data", _lend)
    hooks.around(nn.NdArray, "get_data", _get_data)
    for name in ("view", "narrow", "data_ptr"):
        hooks.around(nn.NdArray, name, _share)
    for name in ("to_dlpack", "from_dlpack"):
        hooks.around(dlpack, name, _share)
    hooks.around(nn.Variable, "get_unlinked_variable", _unlink)
    hooks.around(nn.Variable, "reshape", _reshape)
    hooks.around(Function, "_cg_call", _connect)
    hooks.around(Function, "_imperative_call", _execute)
    for name in ("forward", "backward"):
        hooks.around(Function, name, _run_function)


def stop() -> None:
    """Bring everything back to the host."""
    global is_on
    is_on = False
    release_all()
    for table in (_bases, _pinned, _twinned, _lent):
        table.clear()


def _is_held(loan: tuple[Any]) -> bool:
    return sys.getrefcount(loan[0]) > 2  # the loan, and this argument


def _lend(array: nn.NdArray, handle: Any) -> None:
    global _lendings_until_sweep
    loan = (handle,)
    own = hash(array)
    with _lock:
        _lendings_until_sweep -= 1
        if _lendings_until_sweep < 0:
            sweep_loans()
        for key in with_bases([own]) if own in _bases else [own]:
            _lent.setdefault(key, []).append(loan)


def _lend_array(_: nn.Variable, array: nn.NdArray) -> None:
    release(hash(array))
    if reader() != NAMES_ARRAYS:
        _lend(array, array)


def _get_data(usual: Callable[..., Any], array: nn.NdArray, *rest: Any, **keywords: Any) -> Any:
    view = usual(array, *rest, **keywords)
    _lend(array, view)
    return view


def _pin(array: nn.NdArray) -> None:
    release(hash(array))
    _pinned.update(with_bases([hash(array)]))


def _swap(array_of: Callable[..., nn.NdArray], variable: nn.Variable, array: nn.NdArray) -> None:
    old = hash(array_of(variable))
    if old == hash(array) or reader().startswith(_SHARES_BRIEFLY):  # `w.data -= step` is the first
        return
    if old in _cells:
        _cells[old].was_swapped = True
    _pin(array)


def _share(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A call that lets something else use an array's memory."""
    result = usual(*arguments, **keywords)
    for each in (*arguments, *keywords.values(), result):
        if isinstance(each, nn.NdArray):
            _pin(each)
    return result


def _unlink(usual: Callable[..., Any], variable: nn.Variable, *rest: Any, **named: Any) -> Any:
    if reader() != "nnabla_core.engine.recorder":  # whose twins are gone at once
        _twinned.update(with_bases([hash(data_of(variable))]))
    return usual(variable, *rest, **named)


def _reshape(
    usual: Callable[..., Any], variable: nn.Variable, shape: Any, unlink: bool = False
) -> nn.Variable:
    result = usual(variable, shape, unlink)
    if unlink:
        for array_of in (data_of, grad_of):
            _pin(array_of(variable))
            _pin(array_of(result))
    return result


def _connect(
    usual: Callable[..., Any], function: Any, inputs: Any, count: int, given: Any, execute: bool
) -> Any:
    """Add a function to a graph. In auto-forward mode that runs it."""
    if execute:
        _release_variables(inputs, data_of)
    result = usual(function, inputs, count, given, execute)
    outputs = list(result) if isinstance(result, tuple) else [result]
    for variable in outputs:  # their addresses may be those of arrays that are gone
        key = hash(data_of(variable))
        if given:
            _pin(data_of(variable))
        else:
            _pinned.discard(key)
            _twinned.discard(key)
            _bases.pop(key, None)
    for array in given:
        if array is not None:
            _pin(array)
    note_views(function, inputs, outputs)
    return result


def _execute(usual: Callable[..., Any], function: Any, inputs: Any, *rest: Any) -> Any:
    """Run a function on NdArrays, among which there may be Variables."""
    _release_variables(inputs, data_of)
    result = usual(function, inputs, *rest)
    if function.inplace_data(0):
        _pin(data_of(inputs[0]) if isinstance(inputs[0], nn.Variable) else inputs[0])
    return result


def _run_function(
    usual: Callable[..., None], function: Any, inputs: Any, outputs: Any, *rest: Any, **named: Any
) -> None:
    for array_of in (data_of, grad_of) if usual.__name__ == "backward" else (data_of,):
        _release_variables([*inputs, *outputs], array_of)
    usual(function, inputs, outputs, *rest, **named)


def _release_variables(things: Iterable[Any], array_of: Callable[[Any], nn.NdArray]) -> None:
    for thing in things if _on_device else ():
        if isinstance(thing, nn.Variable):
            release(hash(array_of(thing)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=release_all)  # a child cannot use its parent's device
