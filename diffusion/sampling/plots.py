"""Pictures of points, of a trace, and of samples beside their conditions."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from diffusion.sampling.loop import Trace
from nnabla_core.io import Picture, grid, grid_size, rendered, to_pixels

_SIDE = 320
_LEAST_CELL = 64
_TEXT_WIDTH = 200
_LETTERS_IN_A_LINE = 36
_LINE_HEIGHT = 16
_GAP = 4


def scatter(points: np.ndarray, behind: np.ndarray, title: str = "") -> Picture:
    """A plot of the points' first two coordinates. `behind` is grey, and sets the axes."""
    # Matplotlib is slow to import, and images never need it.
    from matplotlib.figure import Figure

    figure = Figure((_SIDE / 80, _SIDE / 80), dpi=80)
    axes = figure.add_axes((0.11, 0.08, 0.85, 0.85))
    for layer, colour in ((behind, "0.8"), (points, "tab:blue")):
        across, up = _plane(layer).T
        axes.scatter(across, up, s=3, c=colour, linewidths=0)
    low, high = np.nan_to_num(np.quantile(_plane(behind), [0.001, 0.999], axis=0))
    centre = (low + high) / 2
    reach = 0.65 * max(*(high - low), 1e-3)
    axes.set(xlim=centre[0] + [-reach, reach], ylim=centre[1] + [-reach, reach], title=title)
    return rendered(figure)


def sheet(columns: Mapping[str, Sequence[str | np.ndarray]]) -> Picture:
    """A table of texts and uint8 pictures (C, H, W), whose last column holds pictures."""
    last = list(columns.values())[-1]
    height, width = np.shape(last[0])[1:]
    zoom = math.ceil(_LEAST_CELL / min(height, width))
    size = (zoom * width, zoom * height)
    widths = [_TEXT_WIDTH if isinstance(cells[0], str) else size[0] for cells in columns.values()]
    lefts = np.cumsum([_GAP, *(each + _GAP for each in widths)]).tolist()
    page = Image.new("RGB", (lefts[-1], _LINE_HEIGHT + len(last) * (size[1] + _GAP)), "white")
    pen = ImageDraw.Draw(page)
    for left, (heading, cells) in zip(lefts, columns.items()):
        pen.text((left, 0), heading, "grey")
        for index, cell in enumerate(cells):
            corner = (left, _LINE_HEIGHT + index * (size[1] + _GAP))
            if isinstance(cell, str):
                lines = textwrap.wrap(cell, _LETTERS_IN_A_LINE, max_lines=size[1] // _LINE_HEIGHT)
                pen.text(corner, "\n".join(lines), "black")
            else:
                picture = Image.fromarray(cell[0] if len(cell) == 1 else np.moveaxis(cell, 0, -1))
                picture = picture.convert("RGBA").resize(size, Image.Resampling.NEAREST)
                page.paste(picture, corner, picture)
    return np.asarray(page)


def strip(trace: Trace) -> Picture:
    """A trace as one picture. Time runs to the right, and each x has its predicted x0 below."""
    if trace.x.ndim == 3:
        return grid(np.concatenate(_scatters(trace)), columns=len(trace.times))
    rows = np.stack([trace.x, trace.x0]).transpose(2, 0, 1, 3, 4, 5)
    return grid(to_pixels(rows.reshape(-1, *rows.shape[3:])), columns=len(trace.times))


def film(trace: Trace) -> np.ndarray:
    """A trace as frames (frames, H, W, C): x on the left, and the predicted x0 on the right."""
    if trace.x.ndim == 3:
        return np.concatenate(_scatters(trace), axis=2)
    columns = math.ceil(math.sqrt(len(trace.samples)))
    halves = [[grid(frame, columns) for frame in to_pixels(side)] for side in (trace.x, trace.x0)]
    return np.concatenate([np.stack(half) for half in halves], axis=2)


def strip_size(frames: int, count: int, shape: tuple[int, ...]) -> tuple[int, int]:
    """(height, width) of the `strip` of `count` samples of this shape."""
    if len(shape) == 1:
        return 2 * _SIDE, frames * _SIDE
    return 2 * count * shape[1], frames * shape[2]


def film_size(count: int, shape: tuple[int, ...]) -> tuple[int, int]:
    """(height, width) of the `film` of `count` samples of this shape."""
    height, width = (_SIDE, _SIDE) if len(shape) == 1 else grid_size(count, shape[1:])
    return height, 2 * width


def _scatters(trace: Trace) -> list[np.ndarray]:
    def frames(side: np.ndarray, name: str) -> np.ndarray:
        titles = [f"{name} at t = {t:.3g}" for t in trace.times]
        return np.stack([scatter(x, trace.samples, title) for x, title in zip(side, titles)])

    return [frames(trace.x, "x"), frames(trace.x0, "predicted data")]


def _plane(points: np.ndarray) -> np.ndarray:
    """One-dimensional points are spread upward, evenly."""
    if points.shape[1] > 1:
        return points[:, :2]
    return np.column_stack([points, np.linspace(-1, 1, len(points))])
