"""`nnabla-lab doctor` and `nnabla-lab clear-cache`."""

from __future__ import annotations

import os
import platform
import sys
from importlib import metadata

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Engine, RunError, Step, UserError
from nnabla_core.io import cache_limit, clear_caches, list_caches
from nnabla_lab.sections import print_section

_REQUIRED = ("nnabla-lab", "nnabla", "jax", "jaxlib", "numpy", "gymnasium")
_EXTRAS = {
    "onnx": "onnxruntime",
    "parquet": "pyarrow",
    "heic": "pillow-heif",
    "mujoco": "mujoco",
    "xla-cuda": "jax-cuda12-plugin",
    "cuda": "nnabla-ext-cuda120",
}


def doctor() -> None:
    """Show the versions, try each engine on each device, and list the caches."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    python = f"{platform.python_version()} at {sys.executable}"
    versions = {name: _version(name) for name in _REQUIRED}
    print_section("Versions", {"machine": machine, "Python": python, **versions})
    extras = {extra: f"{name} {_version(name)}" for extra, name in _EXTRAS.items()}
    print_section("Extras (pip install '.[NAME]' in the checkout)", extras)

    engines = {
        f"{engine} on {device}": _trial(engine, device)
        for engine in ("xla", "nnabla")
        for device in ("cpu", "cuda")
    }
    print_section("Engines", engines)

    caches = {c.name: f"{c.size / 1e9:.2f} GB of {c.contents} in {c.folder}" for c in list_caches()}
    title = f"Caches (at most {cache_limit() / 1e9:g} GB; nnabla-lab clear-cache empties them)"
    print_section(title, caches)


def clear_cache(*names: str) -> None:
    """Empty the caches that are named, or all. `doctor` lists them."""
    print(f"Freed {clear_caches(*names) / 1e9:.2f} GB.")


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "is not installed"


def _trial(engine: str, device: str) -> str:
    """Compile and run a tiny graph, and say how that went."""
    try:
        runner = Engine(engine, device)
        with runner.building():
            x = nn.Variable((2,))
            step = Step("trial", {"x": x}, {"y": F.sum(x * x)})
        result = float(runner.compile(step)(x=[3, 4])["y"])
    except (UserError, RunError) as error:
        return f"not available. {error}"
    return "works" if result == 25 else f"is wrong: it gives {result} for 3² + 4²"
