"""Wrap methods and properties of nnabla's classes. Importing this module starts counting `EDITS`.

They are extension types, which Python does not let a program assign to. Their dictionaries can be
changed all the same, and nnabla's own compiled code looks its methods up there.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Callable

import nnabla as nn
from nnabla.function import Function

from nnabla_core.engine import variables  # noqa: F401  (it keeps the accessors as they are now)


class Hooks:
    """A set of wrappers, which can be taken off again in the reverse order."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def around(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Calls of a class's method, or of a module's function, go to `wrapper(usual, ...)`."""
        usual = getattr(owner, name)

        @wraps(usual)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(usual, *arguments, **keywords)

        self._replace(owner, name, wrapped)

    def after_reading(self, owner: type, name: str, notice: Callable[[Any, Any], None]) -> None:
        """Call `notice(instance, value)` before the reader of a property gets the value."""
        usual = vars(owner)[name]
        read = usual.__get__

        def wrapped(instance: Any) -> Any:
            value = read(instance)
            notice(instance, value)
            return value

        self._replace(owner, name, property(wrapped, usual.__set__, doc=usual.__doc__))

    def before_writing(self, owner: type, name: str, notice: Callable[[Any, Any], None]) -> None:
        """Call `notice(instance, value)` before a property is set."""
        usual = vars(owner)[name]

        def wrapped(instance: Any, value: Any) -> None:
            notice(instance, value)
            usual.__set__(instance, value)

        self._replace(owner, name, property(usual.__get__, wrapped, doc=usual.__doc__))

    def remove(self) -> None:
        """Put back what was there."""
        while self._undo:
            self._undo.pop()()

    def _replace(self, owner: Any, name: str, new: Any) -> None:
        self._undo.append(partial(_assign, owner, name, vars(owner)[name]))
        _assign(owner, name, new)


def _assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):
        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, value)


_WRAPPING = (__name__, "nnabla_core.engine.acceleration.residence")


def reader() -> str:
    """For a wrapper to call: the name of the module whose code has called it."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_globals.get("__name__") in _WRAPPING:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


NAMES_ARRAYS = "nnabla.core.graph_def"
"""The module behind nnabla's `save`. It takes every variable's array, but only as a key."""


@dataclass
class Edits:
    """Counts what could change a graph, so that a steady step need not look at its variables."""

    count: int = 0
    """Changes of flags, of arrays and of wiring, and walks that could find an inner variable."""
    rewirings: int = 0

    def note(self, *_: Any) -> None:
        """Count one edit."""
        self.count += 1


EDITS = Edits()


def _rewire(usual: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
    EDITS.note()
    EDITS.rewirings += 1
    usual(*arguments, **keywords)


inputs_unnoticed = Function.inputs.__get__
outputs_unnoticed = Function.outputs.__get__

PERMANENT = Hooks()
PERMANENT.around(nn.Variable, "rewire_on", _rewire)
for _name in ("need_grad", "persistent", "parent", "data"):
    PERMANENT.before_writing(nn.Variable, _name, EDITS.note)
for _name in ("inputs", "outputs"):
    PERMANENT.after_reading(Function, _name, EDITS.note)
