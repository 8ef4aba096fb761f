"""Curves of metrics as one picture, with a panel for each."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from nnabla_core.run.history import Curve

FEW_POINTS = 30
"""A curve with fewer is drawn with a marker at each, and is not smoothed."""
MOST_PANELS = 60
"""Further metrics are left out of a chart. The tables of a page have them all."""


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


def plot_traces(
    traces: Mapping[str, Mapping[str, Sequence[float | None]]],
    bounds: Mapping[str, Sequence[float]],
) -> np.ndarray:
    """A uint8 (H, W, 3) picture with a panel for each name, of its labelled lines and `bounds`."""
    figure, panels = make_panels(list(traces))
    for axes, (name, lines) in zip(panels, traces.items()):
        for label, values in lines.items():
            axes.plot(range(1, len(values) + 1), np.array(values, float), lw=1.1, label=label)
        for bound in bounds.get(name, ()):
            axes.axhline(bound, color="#c0392b", linewidth=0.9, linestyle="--")
    panels[0].legend(fontsize=8)
    with Image.open(io.BytesIO(as_png(figure))) as picture:
        return np.asarray(picture.convert("RGB"))


def make_panels(titles: Sequence[str]) -> tuple[Any, list[Any]]:
    """A Matplotlib figure, and its axes: one for each title up to MOST_PANELS, three to a row."""
    from matplotlib.figure import Figure  # slow to import, and not needed before the first step
    from matplotlib.ticker import EngFormatter

    titles = titles[:MOST_PANELS]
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
        axes.yaxis.set_major_formatter("{x:.6g}")  # Matplotlib's offset would cover the title
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, figure.axes


def as_png(figure: Any) -> bytes:
    """The content of a PNG file of a figure."""
    with io.BytesIO() as file:
        figure.savefig(file, format="png", dpi=120, pil_kwargs={"compress_level": 3})
        return file.getvalue()


def distinct_colours(count: int) -> list[str]:
    """So many colours, as #rrggbb."""
    from matplotlib import colormaps, colors  # slow to import

    palette = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    return [colors.to_hex(palette(index)) for index in range(count)]


def moving_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the finite values in a centred window of about a twelfth of all."""
    reach = len(values) // 25
    is_finite = np.isfinite(values)
    sums = _window_sums(np.where(is_finite, values, 0), reach)
    return np.where(is_finite, sums / np.maximum(_window_sums(is_finite, reach), 1), np.nan)


def _window_sums(values: np.ndarray, reach: int) -> np.ndarray:
    """For each position, the sum of the values within `reach` of it, in linear time.

    The values are cut into blocks as wide as a window, which is then the end of one block and the
    start of the next (van Herk 1992). With one running sum, a spike would drown all later values.
    """
    width = 2 * reach + 1
    blocks = np.zeros((len(values) // width + 2, width))
    blocks.flat[reach : reach + len(values)] = values
    sums = np.cumsum(blocks[:, ::-1], axis=1)[:, ::-1]  # from each position to its block's end
    sums[:-1, 1:] += np.cumsum(blocks[1:, :-1], axis=1)
    return sums.ravel()[: len(values)]


def _draw(axes: Any, curve: Curve, label: str) -> None:
    """A dense curve is drawn faintly, under its moving mean."""
    steps, values = np.array(curve.points()).T
    if len(steps) < FEW_POINTS:
        axes.plot(steps, values, linewidth=1.4, marker="o", markersize=3, label=label)
        return
    (faint,) = axes.plot(steps, values, linewidth=0.8, alpha=0.3)
    axes.plot(steps, moving_mean(values), linewidth=1.4, color=faint.get_color(), label=label)
