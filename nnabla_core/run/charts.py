"""A run's curves as one picture."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.files import atomically
from nnabla_core.run.history import Curve

_FEW_POINTS = 30


def plot(curves: Mapping[str, Curve], first: Mapping[str, Any], path: Path) -> None:
    """Metrics named group/name share their group's panel. The panels of `first` come first."""
    from matplotlib.figure import Figure  # slow to import, and not needed before the first step
    from matplotlib.ticker import EngFormatter

    panels: dict[str, list[str]] = {}
    for name in sorted(
        curves, key=lambda name: (name not in first, name == "steps_per_second", name)
    ):
        panels.setdefault(name.split("/")[0], []).append(name)
    panels = {
        k: v for k, v in panels.items() if any(len(curves[n].points()) > 1 for n in v)
    } or panels
    rows = math.ceil(len(panels) / 3)
    figure = Figure(figsize=(11.4, 2.6 * rows))
    # Fixed margins: a computed layout would draw everything twice.
    figure.subplots_adjust(0.05, 0.18 / rows, 0.98, 1 - 0.12 / rows, wspace=0.22, hspace=0.43)
    for index, (title, names) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, 3, index + 1)
        for name in names:
            _draw(axes, curves[name], name.partition("/")[2].replace("$", r"\$"))
        axes.set_title(title.replace("_", " "), loc="left", y=1, fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=8)
        axes.locator_params(nbins=5)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if names != [title]:
            axes.legend(fontsize=8, frameon=False)
    with atomically(path, protect=False) as partial:
        figure.savefig(partial, format="png", dpi=120, pil_kwargs={"compress_level": 3})


def _draw(axes: Any, curve: Curve, label: str) -> None:
    """A dense curve is drawn faintly, under its moving mean."""
    steps, values = np.array(curve.points()).T
    if len(steps) < _FEW_POINTS:
        axes.plot(steps, values, linewidth=1.4, marker="o", markersize=3, label=label)
        return
    (faint,) = axes.plot(steps, values, linewidth=0.8, alpha=0.3)
    window = np.ones(2 * (len(steps) // 25) + 1)
    mean = np.convolve(values, window, "same") / np.convolve(np.ones_like(values), window, "same")
    axes.plot(steps, mean, linewidth=1.4, color=faint.get_color(), label=label)
