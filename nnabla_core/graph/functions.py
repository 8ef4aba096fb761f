"""Walk the functions of an nnabla graph, and find the line of a user's code that built each.

nnabla keeps no record of that line, and an error in a graph is found long after it has run. So the
constructors that `nnabla.functions` calls are wrapped. They build what they always built.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType, SimpleNamespace
from typing import Any, Callable
from weakref import WeakValueDictionary

import nnabla as nn
import nnabla.function
import nnabla.function_bases

ACCELERATED = "Accelerated"
"""The type of the functions behind the Variables that `accelerate` returns."""

RESULT_FUNCTIONS: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""By address, the PythonFunction behind each such Variable. Its `original` is the plain one."""

_LIBRARIES = (
    os.path.dirname(nn.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<",  # nnabla's generated wrappers, such as <relu>
)

# By a function's address: its type, file and line. A freed function's entry is replaced when its
# address is used again, so this grows only with the number of functions that exist at one time.
_ORIGINS: dict[int, tuple[str, str, int]] = {}


def functions_of(*roots: nn.Variable, into_originals: bool = True) -> list[Any]:
    """Every function that the roots depend on, in nnabla's order: depth first, left to right.

    By default the walk passes through an accelerated variable into its original's graph. It is a
    loop, because nnabla's `visit` would recurse too deeply in a long sequence.
    """
    order = []
    seen = {None}
    stack: list[tuple[Any, Iterator[nn.Variable]]] = [(None, iter(roots))]
    while stack:
        function, inputs = stack[-1]
        unseen = next((parent for v in inputs if (parent := v.parent) not in seen), None)
        if unseen is None:
            order.append(function)
            stack.pop()
        else:
            seen.add(unseen)
            stack.append((unseen, iter(inputs_of(unseen) if into_originals else unseen.inputs)))
    return order[:-1]


def inputs_of(function: Any) -> list[nn.Variable]:
    """A function's inputs. An accelerated variable counts as a copy of its original."""
    original = original_of(function)
    return list(function.inputs) if original is None else [original]


def original_of(function: Any) -> nn.Variable | None:
    """If `accelerate` returned this function's output, the variable that it was given."""
    if function.info.type_name != ACCELERATED or hash(function) not in RESULT_FUNCTIONS:
        return None
    return RESULT_FUNCTIONS[hash(function)].original


def origin_of(function: Any) -> str:
    """'file:line' for the code that built this function, or '' if that is not known."""
    name, file, line = _ORIGINS.get(hash(function), ("", "", 0))
    return f"{file}:{line}" if name == function.info.type_name else ""


def users_line() -> str:
    """'file:line' for the user's code that is running."""
    frame, _ = _users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn_user(message: str) -> None:
    """Warn, in the name of the user's line that is running."""
    warnings.warn(message, stacklevel=_users_frame()[1])


def _users_frame() -> tuple[FrameType, int]:
    """The innermost frame outside the libraries, and its depth if the caller's is 1."""
    frame = sys._getframe(1)
    depth = 1
    while frame.f_back is not None and _is_in_a_library(frame):
        frame = frame.f_back
        depth += 1
    return frame, depth


def _note_origin(name: str, function: Any) -> None:
    frame, _ = _users_frame()
    _ORIGINS[hash(function)] = (name, frame.f_code.co_filename, frame.f_lineno)


def _noting_origin(name: str, construct: Callable[..., Any]) -> Callable[..., Any]:
    def construct_and_note(*arguments: Any) -> Any:
        function = construct(*arguments)
        _note_origin(name, function)
        return function

    return construct_and_note


def _call_and_note(function: Any, *inputs: Any, **keywords: Any) -> Any:
    result = _call_python_function(function, *inputs, **keywords)
    output = result[0] if isinstance(result, tuple) else result
    if isinstance(output, nn.Variable) and output.parent is not None:
        _note_origin(function.name, output.parent)
    return result


def _is_in_a_library(frame: FrameType) -> bool:
    is_users_prompt = frame.f_globals.get("__name__") == "__main__"  # such as <stdin>
    return frame.f_code.co_filename.startswith(_LIBRARIES) and not is_users_prompt


_call_python_function = nnabla.function.PythonFunction.__call__
nnabla.function.PythonFunction.__call__ = _call_and_note
nnabla.function_bases.F = SimpleNamespace(
    **{
        name: _noting_origin(name, thing) if callable(thing) and name[0].isupper() else thing
        for name, thing in vars(nnabla.function).items()
    }
)
