"""Remember which line of a user's code built each nnabla function, for error messages.

nnabla keeps no such record, and an error in a graph is found long after the line has run. So the
constructors that `nnabla.functions` calls are wrapped. They build what they always built.
"""

from __future__ import annotations

import os
import sys
from types import FrameType, SimpleNamespace
from typing import Any, Callable

import nnabla
import nnabla.function
import nnabla.function_bases

_LIBRARIES = (
    os.path.dirname(nnabla.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<",  # nnabla's generated wrappers, such as <relu>
)

# By a function's address: its type, file and line. A freed function's entry is replaced when its
# address is used again, so this grows only with the number of functions that exist at one time.
_ORIGINS: dict[int, tuple[str, str, int]] = {}


def origin_of(function: Any) -> str:
    """'file:line' for the code that built this function, or '' if that is not known."""
    name, file, line = _ORIGINS.get(hash(function), ("", "", 0))
    return f"{file}:{line}" if name == function.info.type_name else ""


def _noting_origin(name: str, construct: Callable[..., Any]) -> Callable[..., Any]:
    def construct_and_note(*arguments: Any) -> Any:
        function = construct(*arguments)
        frame = sys._getframe(1)
        while frame.f_back is not None and _is_in_a_library(frame):
            frame = frame.f_back
        _ORIGINS[hash(function)] = (name, frame.f_code.co_filename, frame.f_lineno)
        return function

    return construct_and_note


def _is_in_a_library(frame: FrameType) -> bool:
    is_users_prompt = frame.f_globals.get("__name__") == "__main__"  # such as <stdin>
    return frame.f_code.co_filename.startswith(_LIBRARIES) and not is_users_prompt


nnabla.function_bases.F = SimpleNamespace(
    **{
        name: _noting_origin(name, thing) if callable(thing) and name[0].isupper() else thing
        for name, thing in vars(nnabla.function).items()
    }
)
