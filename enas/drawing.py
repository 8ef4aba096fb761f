"""The boxes and arrows that architectures are drawn with."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from nnabla_core.io import rendered

_COLOURS = {
    "conv": "#bcd7f5",
    "sep": "#c5e8d0",
    "dil": "#dccdf2",
    "avg": "#fbe3b5",
    "max": "#f8cbbd",
}
_PLAIN = "#e9ecf0"
INK = "#46505c"
ACCENT = "#c2571a"


def picture_of(draw: Callable[[Any], None]) -> np.ndarray:
    """What `draw` puts on a Matplotlib figure, as uint8 (H, W, 3)."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(dpi=110)
    draw(figure)
    rendered(figure)  # arrows end at the edges of boxes, which have none until they are drawn
    return rendered(figure)


def box(axes: Any, x: float, y: float, text: str, operation: str = "") -> Any:
    """Draw text in a box that has the colour of its operation."""
    axes.set_axis_off()
    colour = _COLOURS.get(operation.split("_")[0], _PLAIN)
    frame = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": INK, "linewidth": 0.7}
    return axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=frame)


def arrow(axes: Any, start: Any, end: Any, bend: float = 0, colour: str = INK) -> None:
    """Draw an arrow from one box to another."""
    style = {
        "arrowstyle": "-|>",
        "color": colour,
        "connectionstyle": f"arc3,rad={bend}",
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
    }
    axes.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=2)
