"""Stand in for nnabla-ext-cuda, so that a script which asks for a GPU gets XLA's device.

The context names the backends that the script expects, and then the CPU's, on which nnabla falls
back for all that it runs itself.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import nnabla as nn
import nnabla_ext
import nnabla_ext.cpu

from nnabla_core.engine.xla.segments import gpu_name
from nnabla_core.io.progress import complain

_BACKENDS = {"cudnn": ("cudnn", "cuda"), "cuda": ("cuda",)}
_AS_ON_THE_CPU = ("array_classes", "clear_memory_cache", "synchronize", "__version__")
_PARTS = ("init", "nvtx")
_WITHOUT_EFFECT = (
    "device_synchronize",  # reading an array waits for it
    "prefer_cpu_pinned_array",
    "prefer_cuda_cached_array",
    "prefer_cuda_virtual_array",
    "range_push",
    "range_pop",
)


def _do_nothing(*_: Any, **__: Any) -> None:
    """XLA orders its own work, and chooses its own memory."""


class _Streams:
    """Stands in for `StreamEventHandler`."""

    __init__ = _do_nothing
    add_default_stream_event = _do_nothing
    event_synchronize = _do_nothing
    default_stream_synchronize = _do_nothing


@contextmanager
def lending_contexts() -> Iterator[None]:
    """Inside, `nnabla_ext.cudnn` and `nnabla_ext.cuda` are these stand-ins."""
    _announce.cache_clear()
    modules = {}
    for name, backends in _BACKENDS.items():
        module = module_from_spec(ModuleSpec(f"nnabla_ext.{name}", None, is_package=True))
        vars(module).update(
            {each: getattr(nnabla_ext.cpu, each) for each in _AS_ON_THE_CPU},
            context=partial(_context, backends),
            get_device_count=lambda: 1,
            get_devices=lambda: ["0"],
            StreamEventHandler=_Streams,
            **dict.fromkeys(_WITHOUT_EFFECT, _do_nothing),
            **dict.fromkeys(_PARTS, module),
        )
        modules[module.__name__] = module
        modules.update({f"{module.__name__}.{part}": module for part in _PARTS})
        setattr(nnabla_ext, name, module)
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        for name in _BACKENDS:
            delattr(nnabla_ext, name)


def _context(
    backends: tuple[str, ...], device_id: Any = 0, type_config: str = "float", *_: Any, **__: Any
) -> nn.Context:
    if type_config not in ("float", "half", "mixed_half"):
        raise ValueError(f"Unknown data type config is given {type_config}")
    kind = "float" if type_config == "float" else "half"
    _announce(gpu_name(str(device_id)))
    names = [f"{backend}:{kind}" for backend in backends]
    return nn.Context([*names, "cpu:float"], nnabla_ext.cpu.array_classes()[0], str(device_id))


@cache
def _announce(gpu: str | None) -> None:
    device = "the CPU, since it finds no GPU" if gpu is None else f"the GPU ({gpu})"
    complain(f"nnabla-lab: the script asks for a CUDA context. XLA runs its graphs on {device}.")
