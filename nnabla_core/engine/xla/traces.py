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

from nnabla_core.engine.program import Program, to_plain
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.disk_cache import DiskCache
from nnabla_core.engine.xla.target import kernels_on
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
    kernels = kernels_on(platform)
    processor = kernels and (sorted(kernels.cpu.FEATURES), kernels.cpu.THREADS)
    key = _identity(programs, f"{platform} {processor} {shapes}")
    content = traces.get(key)
    if content is None:
        # Without a platform, JAX would export for its default one: a GPU, if there is any.
        own_calls = [] if kernels is None else kernels.calls.names()
        allowed = [export.DisabledSafetyCheck.custom_call(name) for name in own_calls]
        exporter = export.export(jax.jit(function), platforms=[platform], disabled_checks=allowed)
        exported = exporter(*shapes)
        content = bytes(exported.serialize())
        traces.put(key, content)
    exported = export.deserialize(bytearray(content))  # a first start too, so that all are alike
    if kernels is not None:
        kernels.calls.register_named_in(exported.mlir_module_serialized)
    return exported.call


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
