"""Compile a Python function to machine code with Numba, once for all shapes and all starts."""

from __future__ import annotations

import hashlib
import warnings
from pathlib import Path
from typing import Any, Callable, cast, get_type_hints

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.core import caching
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import typeof_impl

from nnabla_core.engine.xla.kernels.cpu import FEATURES
from nnabla_core.engine.xla.kernels.vectors import POINTER, WORDS

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_PROCESSOR = f"{llvmlite.binding.get_host_cpu_name()} {sorted(FEATURES)}".encode()
_IDENTITY = hashlib.sha256(b"".join([_PROCESSOR, *map(Path.read_bytes, _SOURCES)])).hexdigest()[:16]
_TYPES = {
    "None": types.void,
    "int": types.int64,
    "Pointer": POINTER,
    "Words": WORDS,
}


def record_dtype(plan: Any) -> np.dtype:
    """A NamedTuple's fields as a C structure."""
    scalars = {int: np.int64, bool: np.int64, float: np.float32}
    fields = get_type_hints(plan).items()
    return np.dtype(
        [(n, scalars.get(kind) or record_dtype(kind)) for n, kind in fields], align=True
    )


class _Files(caching.CompileResultCacheImpl):
    """Names for Numba's cache files. By itself it would miss an edit to a callee's file."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_IDENTITY}"


class _Cache(caching.FunctionCache):
    """Numba's cache, beside the byte code. If it fails, a start only has more work to do."""

    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba's own would first import all of its library and SciPy's: 0.3 s and 30 MB.
            with self._guard_against_spurious_io_errors():
                return self._load_overload(signature, context)
        except (EOFError, vars(caching)["pickle"].UnpicklingError):  # a file was cut short
            self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _say_not_kept(error.strerror)


def _say_not_kept(reason: object) -> None:
    # A saved program runs without tqdm, which our own `warn` needs.
    warnings.warn(
        f"The CPU's kernels will compile again at the next start: {reason}.", stacklevel=1
    )


class Routine:
    """A function with a C signature, taken from its annotations. A NamedTuple is a record.

    Other routines call it by name: Numba would compile a callee again into each caller.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"nnabla_lab_{function.__name__}"
        self._function = function
        self._address = 0
        *arguments, result = (
            _TYPES.get(name) or numba.from_dtype(record_dtype(function.__globals__[name]))
            for name in function.__annotations__.values()
        )
        self.signature = result(*arguments)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can be called from compiled code only.")

    @global_compiler_lock
    def address(self) -> int:
        """Where its code is. The first call compiles it, or reads it from the cache."""
        if not self._address:
            for callee in _callees(self._function):
                callee.address()
            options = {"error_model": "numpy", "_nrt": False}
            signature = (self.signature.args, self.signature.return_type)
            compiled = cast(Any, CFunc(self._function, signature, {}, options))
            try:
                compiled._cache = _Cache(self._function)
            except RuntimeError:
                _say_not_kept("no folder can be written; name one in NUMBA_CACHE_DIR")
            compiled.compile()
            self._compiled = compiled  # which owns the code
            self._address = compiled.address
            llvmlite.binding.add_symbol(self.name, self._address)
        return self._address


def _callees(function: Any) -> list[Routine]:
    """The routines that a function names, itself or through the kernels' plain functions."""
    found = []
    for name in function.__code__.co_names:
        named = function.__globals__.get(name)
        if isinstance(named, Routine):
            found.append(named)
        elif hasattr(named, "__code__") and named.__module__.startswith(__package__):
            found += _callees(named)
    return found


@typeof_impl.register(Routine)
def _type_of_routine(routine: Routine, _: Any) -> Any:
    return types.ExternalFunction(routine.name, routine.signature)
