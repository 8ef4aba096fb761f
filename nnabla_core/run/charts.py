"""Curves of metrics as one picture, with a panel for each."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnabla_core.run.history import Curve

FEW_POINTS = 30
"""A curve with fewer is drawn with a marker at each, and is not smoothed."""


def plot_run(curves: Mapping[str, Curve], scores: Collection[str], marks: Iterable[int]) -> bytes:
    """A PNG of a run's curves, its `scores` first, with a dashed line at each step in `marks`.

    Metrics named group/name share their group's panel.
    """
    groups: dict[str, list[str]] = {}
    for name in sorted(curves, key=lambda n: (n not in scores, n == "steps_per_second", n)):
        groups.setdefault(name.split("/")[0], []).append(name)
    with_lines = {
        title: names
        for title, names in groups.items()
        if any(len(curves[name].points()) > 1 for name in names)
    }
    groups = with_lines or groups
    figure, panels = make_panels(list(groups))
    for axes, (title, names) in zip(panels, groups.items()):
        for name in names:
            _draw(axes, curves[name], name.split("/", 1)[-1].replace("$", r"\$"))
        for step in marks:
            axes.axvline(step, color="#5a6675", linewidth=0.9, linestyle="--")
        if names != [title]:
            axes.legend(fontsize=8, frameon=False)
    return as_png(figure)


def make_panels(titles: Sequence[str]) -> tuple[Any, list[Any]]:
    """A Matplotlib figure, and its axes: one for each title, three to a row, over steps."""
    from matplotlib.figure import Figure  # slow to import, and not needed before the first step
    from matplotlib.ticker import EngFormatter

    rows = math.ceil(len(titles) / 3)
    figure = Figure(figsize=(11.4, 2.6 * rows))
    # Fixed margins: a computed layout would draw everything twice.
    figure.subplots_adjust(0.05, 0.18 / rows, 0.98, 1 - 0.12 / rows, wspace=0.22, hspace=0.43)
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, 3, number)
        axes.set_title(title.replace("_", " "), loc="left", y=1, fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=8)
        axes.locator_params(nbins=5)
        axes.locator_params("x", integer=True)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, figure.axes


def as_png(figure: Any) -> bytes:
    """The content of a PNG file of a figure."""
    with io.BytesIO() as file:
        figure.savefig(file, format="png", dpi=120, pil_kwargs={"compress_level": 3})
        return file.getvalue()


def moving_mean(values: np.ndarray) -> np.ndarray:
    """The mean over a centred window of about a twelfth of the values."""
    window = np.ones(2 * (len(values) // 25) + 1)
    return np.convolve(values, window, "same") / np.convolve(np.ones_like(values), window, "same")


def _draw(axes: Any, curve: Curve, label: str) -> None:
    """A dense curve is drawn faintly, under its moving mean."""
    steps, values = np.array(curve.points()).T
    if len(steps) < FEW_POINTS:
        axes.plot(steps, values, linewidth=1.4, marker="o", markersize=3, label=label)
        return
    (faint,) = axes.plot(steps, values, linewidth=0.8, alpha=0.3)
    axes.plot(steps, moving_mean(values), linewidth=1.4, color=faint.get_color(), label=label)
