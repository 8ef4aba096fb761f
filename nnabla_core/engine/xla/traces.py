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

from nnabla_core.engine.program import Program
from nnabla_core.engine.serial import to_plain
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.disk_cache import DiskCache
from nnabla_core.io.cache import cache_folder

_WORTH_KEEPING = 300  # nodes


def traced(
    function: Callable[..., Any], arguments: Any, programs: Sequence[Program], platform: str
) -> Callable[..., Any]:
    """`function`, traced once for all starts. It may depend only on the programs and arguments."""
    if sum(len(program.nodes) for program in programs) < _WORTH_KEEPING:
        return function
    # A user's rule may change without a change to anything that names the trace.
    if any(has_user_rule(node.function) for program in programs for node in program.all_nodes()):
        return function
    export = importlib.import_module("jax.export")
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    traces = DiskCache(cache_folder("traces"))
    key = _identity(programs, f"{platform} {shapes}")
    content = traces.get(key)
    if content is None:
        # Without a platform, JAX would export for its default one: a GPU, if there is any.
        exported = export.export(jax.jit(function), platforms=[platform])(*shapes)
        content = bytes(exported.serialize())
        traces.put(key, content)
    return export.deserialize(bytearray(content)).call  # a first start too, so that all are alike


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
