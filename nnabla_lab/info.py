"""`nnabla-lab info RUN`."""

from __future__ import annotations

import textwrap
from datetime import timedelta
from pathlib import Path

from nnabla_core import Checkpoint, Experiment, Run, open_checkpoint
from nnabla_core.config import differences
from nnabla_lab.packages import PACKAGES
from nnabla_lab.sections import print_section


def info(run: str) -> None:
    """Describe a run's folder or a checkpoint: its progress, settings, size and latest metrics.

    The newest checkpoint is read whole, so this also checks that it is intact.
    """
    path = Path(run).expanduser()
    checkpoint = open_checkpoint(path)
    elapsed = timedelta(seconds=round(checkpoint.seconds))
    print(f"{path}: {checkpoint.kind}, at step {checkpoint.step:,} after {elapsed}")
    print_section("Numbers in each scope", _scope_sizes(checkpoint))
    model = _experiment_of(checkpoint.kind)
    if model is None:  # the user's own trainer, whose defaults are not known here
        print(f"Settings\n{textwrap.indent(checkpoint.config.rstrip(), '  ')}")
    else:
        changes = differences(model(), checkpoint.settings(model))
        changed = {c.key: str(c.new) for c in changes if c.new is not None and c.key != "run.dir"}
        print_section("Settings that differ from the defaults", changed)
    if path.is_dir():
        print_section("Latest metrics", _latest_metrics(path))
        files = [*sorted(path.glob("checkpoints/*.h5")), *path.glob("best.h5")]
        print_section(
            "Checkpoints", {f.name: f"{f.stat().st_size / 2**20:,.1f} MiB" for f in files}
        )


def _experiment_of(kind: str) -> type[Experiment] | None:
    for package in PACKAGES.values():
        for command in package.commands.values():
            if issubclass(command.settings, Experiment) and command.settings.kind == kind:
                return command.settings
    return None


def _scope_sizes(checkpoint: Checkpoint) -> dict[str, str]:
    sizes: dict[str, int] = {}
    for name, array in checkpoint.state.items():
        scope = name.partition("/")[0]
        if scope not in ("solver", "health"):
            sizes[scope] = sizes.get(scope, 0) + array.size
    return {scope: f"{size:,}" for scope, size in sizes.items()}


def _latest_metrics(folder: Path) -> dict[str, str]:
    latest = {name: value for record in Run(folder).metrics for name, value in record.items()}
    return {
        name: "not finite" if value is None else f"{value:.5g}"
        for name, value in sorted(latest.items())
        if name not in ("step", "seconds")
    }
