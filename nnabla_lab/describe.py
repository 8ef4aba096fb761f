"""The tools that print a description: of a run, of the presets, and of this installation."""

from __future__ import annotations

import os
import platform
import sys
import textwrap
from collections.abc import Mapping
from datetime import timedelta
from importlib import metadata
from itertools import takewhile
from pathlib import Path

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Checkpoint, Engine, Experiment, RunError, Step, UserError, open_checkpoint
from nnabla_core.config import flattened, guessed, leaves
from nnabla_core.config.load import PRESETS, preset_names
from nnabla_core.io import cache_limit, list_caches
from nnabla_core.io.yaml_text import parse_yaml
from nnabla_core.run.history import metrics_of, read_records
from nnabla_lab.packages import PACKAGES

_REQUIRED = ("nnabla-lab", "nnabla", "jax", "jaxlib", "numpy", "gymnasium")
_EXTRAS = {
    "onnx": "onnxruntime",
    "parquet": "pyarrow",
    "heic": "pillow-heif",
    "video": "imageio-ffmpeg",
    "minari": "minari",
    "mujoco": "mujoco",
    "xla-cuda": "jax-cuda12-plugin",
    "cuda": "nnabla-ext-cuda120",
}


def info(run: str) -> None:
    """Describe a run's folder or a checkpoint: its progress, settings, size and latest metrics.

    The newest checkpoint is read whole, so this also checks that it is intact.
    """
    path = Path(run).expanduser()
    checkpoint = open_checkpoint(path)
    elapsed = timedelta(seconds=round(checkpoint.seconds))
    print(f"{path}: {checkpoint.kind}, at step {checkpoint.step:,} after {elapsed}")
    _print_section("Numbers in each scope", _scope_sizes(checkpoint))
    _print_section("Settings that differ from the defaults", _not_default(checkpoint))
    if path.is_dir():
        _print_section("Latest metrics", _latest_metrics(path))
        files = [*sorted(path.glob("checkpoints/*.h5")), *sorted(path.glob("best*.h5"))]
        sizes = {file.name: f"{file.stat().st_size / 2**20:,.2f} MiB" for file in files}
        _print_section("Checkpoints", sizes)


def presets() -> None:
    """List the presets, and what each is for."""
    names = preset_names()
    width = max(map(len, names)) + 2
    for name in names:
        lines = (PRESETS / f"{name}.yaml").read_text(encoding="utf-8").splitlines()
        comments = takewhile(lambda line: line.startswith("#"), lines)
        purpose = " ".join(line.lstrip("# ") for line in comments)
        text = textwrap.fill(
            purpose, 100, initial_indent=name.ljust(width), subsequent_indent=" " * width
        )
        print(text or name)


def doctor() -> None:
    """Show the versions, try each engine on each device, and list the caches."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    python = f"{platform.python_version()} at {sys.executable}"
    versions = {name: _version(name) for name in _REQUIRED}
    _print_section("Versions", {"machine": machine, "Python": python, **versions})
    extras = {extra: f"{name} {_version(name)}" for extra, name in _EXTRAS.items()}
    _print_section("Extras (pip install '.[NAME]' in the checkout)", extras)

    engines = {
        f"{engine} on {device}": _try_engine(engine, device)
        for engine in ("xla", "nnabla")
        for device in ("cpu", "cuda")
    }
    _print_section("Engines", engines)

    caches = {c.name: f"{c.size / 1e9:.2f} GB of {c.contents} in {c.folder}" for c in list_caches()}
    title = f"Caches (at most {cache_limit() / 1e9:g} GB; nnabla-lab clear-cache empties them)"
    _print_section(title, caches)


def _print_section(title: str, rows: Mapping[str, str]) -> None:
    """Print a title, and under it each name beside its value. Without rows, print nothing."""
    if rows:
        print(title)
        width = max(map(len, rows))
        print("\n".join(f"  {name.ljust(width)}  {value}" for name, value in rows.items()))


def _not_default(checkpoint: Checkpoint) -> dict[str, str]:
    """The stored config is compared as plain data, so a user's variants need no import."""
    stored = flattened(guessed(parse_yaml(checkpoint.config, "The checkpoint's config")) or {})
    defaults = _defaults(checkpoint.kind)
    changed = {}
    for key, value in stored:
        if key not in defaults:
            key = key.removesuffix(".name")  # as a command names a variant
        if value != defaults.get(key) and key not in ("run.dir", "run.plan"):
            changed[key] = str(value)
    return changed


def _defaults(kind: str) -> dict[str, object]:
    """By dotted key. Of a user's own trainer, only those of the `run` section are known."""
    for package in PACKAGES.values():
        for command in package.commands.values():
            if issubclass(command.settings, Experiment) and command.settings.kind == kind:
                return leaves(command.settings())
    return leaves(Experiment())


def _scope_sizes(checkpoint: Checkpoint) -> dict[str, str]:
    sizes: dict[str, int] = {}
    for name, array in checkpoint.state.items():
        scope = name.partition("/")[0]
        if scope not in ("solver", "health"):
            sizes[scope] = sizes.get(scope, 0) + array.size
    return {scope: f"{size:,}" for scope, size in sizes.items()}


def _latest_metrics(folder: Path) -> dict[str, str]:
    latest: dict[str, float] = {}
    for record in read_records(folder):
        latest.update(metrics_of(record))
    return {name: f"{value:.5g}" for name, value in sorted(latest.items())}


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "is not installed"


def _try_engine(name: str, device: str) -> str:
    """Compile and run a tiny graph, and say how that went."""
    try:
        engine = Engine(name, device)
        with engine.building():
            x = nn.Variable((2,))
            step = Step("trial", {"x": x}, {"y": F.sum(x * x)})
        result = float(engine.compile(step)(x=[3, 4])["y"])
    except (UserError, RunError) as error:
        return f"not available. {error}"
    return "works" if result == 25 else f"is wrong: it gives {result} for 3² + 4²"
