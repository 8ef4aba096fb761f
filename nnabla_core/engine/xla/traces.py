"""Keep traced programs on disk. JAX caches the compiling, but would trace again at every start."""

from __future__ import annotations

import hashlib
import importlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Callable

import jax

from nnabla_core.cache import cache_folder
from nnabla_core.engine.program import Program
from nnabla_core.engine.serial import to_plain
from nnabla_core.files import atomically

_WORTH_KEEPING = 300  # nodes
_DIGEST = hashlib.sha256().digest_size


def traced(
    function: Callable[..., Any], arguments: Any, programs: Sequence[Program], platform: str
) -> Callable[..., Any]:
    """`function`, which must depend on nothing but the programs and its arguments."""
    if sum(len(program.nodes) for program in programs) < _WORTH_KEEPING:
        return function
    export = importlib.import_module("jax.export")
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    path = cache_folder("traces") / _identity(programs, f"{platform} {shapes}")
    content = _read(path)
    if content is None:
        content = bytes(export.export(jax.jit(function))(*shapes).serialize())
        with atomically(path) as partial:
            partial.write_bytes(hashlib.sha256(content).digest() + content)
    return export.deserialize(bytearray(content)).call  # a first start too, so that all are alike


def _read(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    kept = path.read_bytes() if path.exists() else b""
    content = kept[_DIGEST:]
    return content if hashlib.sha256(content).digest() == kept[:_DIGEST] else None


def _identity(programs: Sequence[Program], context: str) -> str:
    digest = hashlib.sha256(f"{_lowering_code()} {jax.__version__} {context}".encode())
    for program in programs:
        description, constants = to_plain(program)
        digest.update(json.dumps(description).encode())
        for constant in constants.values():
            digest.update(f"{constant.shape}".encode() + constant.tobytes())
    return digest.hexdigest()


@cache
def _lowering_code() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
