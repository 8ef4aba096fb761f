"""Pictures of layers and cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from enas.networks.layers import reductions
from enas.networks.macro import Layer
from enas.networks.micro import Cell
from nnabla_core.io import rendered

_COLOURS = {
    "conv": "#bcd7f5",
    "sep": "#c5e8d0",
    "dil": "#dccdf2",
    "avg": "#fbe3b5",
    "max": "#f8cbbd",
}
_PLAIN = "#e9ecf0"
_INK = "#46505c"


def picture_of(draw: Callable[[Any], None]) -> np.ndarray:
    """What `draw` puts on a Matplotlib figure, as uint8 (H, W, 3)."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(dpi=110)
    draw(figure)
    rendered(figure)  # arrows end at the edges of boxes, which have none until they are drawn
    return rendered(figure)


def draw_layers(figure: Any, layers: Sequence[Layer]) -> None:
    """Draw layers from left to right, with their skips as arcs."""
    depth = len(layers)
    figure.set_size_inches(1.25 * (depth + 2), 3.2)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(-1.5, depth + 0.5), ylim=(-1, 1))
    boxes = [_box(axes, -1, 0, "stem")]
    for index, layer in enumerate(layers):
        name = "\n".join(layer.operation.rsplit("_", 1))
        boxes.append(_box(axes, index, 0, f"{index}: {name}", layer.operation))
        if index and index in reductions(depth):
            axes.text(index - 0.5, 0.06, "½", ha="center", color=_INK)
        for source in layer.skips:  # arcs above and below by turns, flatter as they grow
            bend = (-1) ** (index - source) * (1.1 * (index - source) ** -0.55)
            _arrow(axes, boxes[source + 1], boxes[-1], bend, "#c2571a")
    boxes.append(_box(axes, depth, 0, "classes"))
    for start, end in zip(boxes, boxes[1:]):
        _arrow(axes, start, end)


def draw_cells(figure: Any, cells: Mapping[str, Cell]) -> None:
    """Draw cells side by side, under their titles."""
    most_nodes = max(len(cell.nodes) for cell in cells.values())
    figure.set_size_inches(5.5 * len(cells), 1.6 + 1.1 * most_nodes)
    share = 1 / len(cells)
    for position, (title, cell) in enumerate(cells.items()):
        _draw_cell(figure.add_axes((position * share, 0, share, 1)), title, cell)


def _draw_cell(axes: Any, title: str, cell: Cell) -> None:
    count = len(cell.nodes)
    axes.set(xlim=(-2.2, 2.2), ylim=(count + 1.2, -0.9))
    axes.text(0, -0.55, title, ha="center", fontsize=12, weight="bold")
    nodes = [_box(axes, -1, 0, "0: cell k-2"), _box(axes, 1, 0, "1: cell k-1")]
    for row, edges in enumerate(cell.nodes, 1):
        centre = (0.0, -0.75, 0.75)[(row - 1) % 3]  # staggered, so that arrows pass between boxes
        nodes.append(_box(axes, centre, row + 0.2, f"{row + 1}: +"))
        for x, edge in zip((centre - 0.7, centre + 0.7), sorted(edges, key=lambda e: e.input)):
            box = _box(axes, x, row - 0.2, f"{edge.operation}({edge.input})", edge.operation)
            _arrow(axes, nodes[edge.input], box)
            _arrow(axes, box, nodes[-1])
    output = _box(axes, 0, count + 0.9, "concat")
    for number in cell.outputs:
        _arrow(axes, nodes[number], output, colour="#c2571a")


def _box(axes: Any, x: float, y: float, text: str, operation: str = "") -> Any:
    axes.set_axis_off()
    colour = _COLOURS.get(operation.split("_")[0], _PLAIN)
    frame = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": _INK, "linewidth": 0.7}
    return axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=frame)


def _arrow(axes: Any, start: Any, end: Any, bend: float = 0, colour: str = _INK) -> None:
    style = {
        "arrowstyle": "-|>",
        "color": colour,
        "connectionstyle": f"arc3,rad={bend}",
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
    }
    axes.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=2)
