"""The micro space (Pham et al. 2018, section 2.4): a normal and a reduction cell.

A network is a stack of cells, each reading the two before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Callable, Literal, Optional, get_args

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field, model_validator

from enas.drawing import ACCENT, arrow, box
from enas.networks import layers as L
from enas.networks.layers import Gates, Mode, ModelConfig, gates_of
from enas.networks.rollout import Rollout
from enas.spaces.space import Architecture, Space
from nnabla_core import Config
from nnabla_core.config import VariantConfig
from nnabla_core.graph import joined

MOST_NODES = 12

SearchedOperation = Literal[
    "sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3", "skip_connect"
]
Operation = Literal[SearchedOperation, "sep_conv_7x7", "dil_conv_3x3", "dil_conv_5x5"]
OPERATIONS = get_args(SearchedOperation)
SharedEdge = tuple[nn.Variable, Gates]
"""The number of the input, and a gate for each operation."""
SharedCell = Sequence[Sequence[SharedEdge]]


class Edge(Config):
    """An operation on one earlier node."""

    input: L.Index
    """0 and 1 are the two cells before this one; 2 is the first node, and so on."""
    operation: Operation


class Cell(Config):
    """A small graph of nodes, which a network repeats."""

    nodes: Annotated[tuple[tuple[Edge, Edge], ...], Field(min_length=1, max_length=MOST_NODES)]
    """Each node is the sum of two edges."""
    concat: Optional[Annotated[tuple[L.Index, ...], Field(min_length=1)]] = None
    """The nodes that make the cell's output. By default, those that no other node reads."""

    @model_validator(mode="after")
    def _check(self) -> Cell:
        for number, edges in enumerate(self.nodes, 2):
            for edge in edges:
                L.check_indices(f"the inputs of node {number}", (edge.input,), range(number))
        L.check_indices("concat", self.outputs, range(2, len(self.nodes) + 2))
        return self

    @property
    def outputs(self) -> tuple[int, ...]:
        """The numbers of the nodes that are concatenated."""
        read = {edge.input for edges in self.nodes for edge in edges}
        return self.concat or tuple(n for n in range(2, len(self.nodes) + 2) if n not in read)


class Micro(Architecture):
    """A network of the micro space."""

    space: str = "micro"
    normal: Cell
    reduction: Cell

    def network(self, image: nn.Variable, model: ModelConfig, mode: Mode) -> list[nn.Variable]:
        """The layout is that of DARTS, so its cells can be used as well."""

        def cell(inputs: list[nn.Variable], width: int, reduces: bool) -> nn.Variable:
            nodes = _fitted(inputs, width, inputs[1].shape[2], mode.norm)
            return _cell(nodes, self.reduction if reduces else self.normal, reduces, mode)

        return _stack(image, cell, model, mode.norm)

    def space_keys(self) -> dict[str, Any]:
        return {"nodes": len(self.normal.nodes)}

    def draw(self, figure: Any) -> None:
        figure.set_size_inches(
            11, 1.6 + 1.1 * max(len(self.normal.nodes), len(self.reduction.nodes))
        )
        _draw_cell(figure.add_axes((0, 0, 0.5, 1)), "normal cell", self.normal)
        _draw_cell(figure.add_axes((0.5, 0, 0.5, 1)), "reduction cell", self.reduction)


class MicroSpace(Space):
    """For each node of the normal cell, then of the reduction cell: two inputs, two operations."""

    class Config(VariantConfig):
        nodes: Annotated[int, Field(ge=1, le=MOST_NODES)] = 3
        """Nodes in each cell, besides its two inputs."""

    config: Config
    architecture = Micro
    uniform_share = 0.5  # or the controller settles on pooling, which needs no training

    @property
    def options(self) -> tuple[int, ...]:
        cell = []
        for inputs in range(2, self.config.nodes + 2):
            cell += [inputs, inputs, len(OPERATIONS), len(OPERATIONS)]
        return (*cell, *cell)

    def decide(self, rollout: Rollout) -> None:
        for _ in ("normal", "reduction"):
            anchors = [rollout.read(rollout.start) for _ in range(2)]
            for _ in range(self.config.nodes):
                rollout.read(rollout.start)
                for _ in range(2):
                    rollout.read(rollout.one_of(anchors))
                for _ in range(2):
                    rollout.read(rollout.operation(len(OPERATIONS)))
                anchors.append(rollout.hidden)

    def decode(self, decisions: Sequence[int]) -> Micro:
        cells = np.reshape(decisions, (2, self.config.nodes, 4)).tolist()
        normal, reduction = (Cell(nodes=tuple(map(_edges, cell))) for cell in cells)
        return Micro(normal=normal, reduction=reduction)

    def shared_network(
        self, image: nn.Variable, decisions: nn.Variable, model: ModelConfig
    ) -> nn.Variable:
        count = self.config.nodes
        remaining = iter(F.split(decisions))
        nodes = []
        for _ in range(2 * count):
            inputs = [next(remaining), next(remaining)]
            nodes.append([(source, gates_of(next(remaining), OPERATIONS)) for source in inputs])

        def cell(inputs: list[nn.Variable], width: int, reduces: bool) -> nn.Variable:
            # A reduction cell halves its inputs first, so that an edge may read any node.
            size = (inputs[1].shape[2] + 1) // 2 if reduces else inputs[1].shape[2]
            fitted = _fitted(inputs, width, size, L.shared_norm)
            return _any_cell(fitted, nodes[count:] if reduces else nodes[:count])

        return _stack(image, cell, model, L.shared_norm)[-1]


def _edges(node: list[int]) -> tuple[Edge, Edge]:
    first_input, second_input, first_operation, second_operation = node
    return (
        Edge(input=first_input, operation=OPERATIONS[first_operation]),
        Edge(input=second_input, operation=OPERATIONS[second_operation]),
    )


def _stack(
    image: nn.Variable,
    cell: Callable[[list[nn.Variable], int, bool], nn.Variable],
    model: ModelConfig,
    norm: L.Norm,
) -> list[nn.Variable]:
    width = model.channels
    outputs = 2 * [L.stem(image, 3 * width, model.stem_stride, norm)]
    for index in range(model.cells):
        reduces = index in L.reductions(model.cells)
        if reduces:
            width *= 2
        with nn.parameter_scope(f"cell{index}"):
            outputs.append(cell(outputs[-2:], width, reduces))
    return outputs[2:]


def _fitted(inputs: list[nn.Variable], width: int, size: int, norm: L.Norm) -> list[nn.Variable]:
    """A cell's two inputs, brought to one width and size."""
    fitted = []
    for name, x in zip(("input0", "input1"), inputs):
        if x.shape[2] > 2 * size:  # two reduction cells in a row
            x = L.pool("avg_pool_3x3", x, stride=2)
        resize = L.project if x.shape[2] == size else _halved
        fitted.append(resize(name, x, width, norm))
    return fitted


def _halved(name: str, x: nn.Variable, width: int, norm: L.Norm) -> nn.Variable:
    """Two strided 1x1 convolutions, one pixel apart."""
    x = F.relu(x)
    views = {"even": x, "odd": F.pad(x, (0, 1, 0, 1))[:, :, 1:, 1:]}
    halves = [L.convolution(f"{name}/{key}", view, width // 2, 1, 2) for key, view in views.items()]
    return norm(name, F.concatenate(*halves, axis=1))


def _cell(nodes: list[nn.Variable], cell: Cell, reduces: bool, mode: L.Mode) -> nn.Variable:
    for edges in cell.nodes:
        terms = []
        for side, edge in enumerate(edges):
            x = nodes[edge.input]
            stride = 2 if reduces and edge.input < 2 else 1
            if edge.operation != "skip_connect" or stride > 1:
                with nn.parameter_scope(f"node{len(nodes)}/edge{side}"):
                    x = mode.drop_path(_operation(edge.operation, x, stride, mode.norm))
            terms.append(x)
        nodes = [*nodes, F.add2(*terms)]
    return joined([nodes[number] for number in cell.outputs])


def _operation(name: str, x: nn.Variable, stride: int, norm: L.Norm) -> nn.Variable:
    if name == "skip_connect":
        return _halved(name, x, x.shape[1], norm)
    if "pool" in name:
        return L.pool(name, x, stride)
    kernel = int(name[-1])
    if name.startswith("dil"):
        return norm("first", L.separable("first", F.relu(x), kernel, stride, dilation=2))
    x = norm("first", L.separable("first", F.relu(x), kernel, stride))
    return norm("second", L.separable("second", F.relu(x), kernel))


def _any_cell(nodes: list[nn.Variable], cell: SharedCell) -> nn.Variable:
    for edges in cell:
        terms = []
        for side, edge in enumerate(edges):
            with nn.parameter_scope(f"node{len(nodes)}/edge{side}"):
                terms.append(_any_edge(nodes, *edge))
        nodes = [*nodes, F.add2(*terms)]

    # The nodes that nothing reads are projected, each by its own row, and summed.
    sources = [source for edges in cell for source, _ in edges]
    width = nodes[0].shape[1]
    rows = L.filter_rows("output", len(cell), width, width, 1, 1)
    parts = []
    for number in range(2, len(nodes)):
        unread = F.mul_n(*(F.not_equal_scalar(source, number) for source in sources))
        parts.append(L.gated(unread, F.reshape(rows[number - 2], (width, width, 1, 1))))
    return L.shared_norm("output", L.convolve(F.relu(joined(nodes[2:])), joined(parts)))


def _any_edge(nodes: list[nn.Variable], source: nn.Variable, gates: Gates) -> nn.Variable:
    """An edge of any child. Each pair of an input and a convolution has weights of its own."""
    x = F.add_n(*(L.gated(F.equal_scalar(source, i), node) for i, node in enumerate(nodes)))
    small = gates["sep_conv_3x3"]
    large = gates["sep_conv_5x5"]
    width = x.shape[1]
    count = len(nodes)
    y = x
    for name in ("first", "second"):
        three, five = (
            L.chosen_filters(f"{name}/depthwise{k}", source, count, width, 1, k, k) for k in (3, 5)
        )
        depthwise = L.gated(small, F.pad(three, (1, 1, 1, 1))) + L.gated(large, five)
        row = 2 * source + large
        pointwise = L.chosen_filters(f"{name}/pointwise", row, 2 * count, width, width, 1, 1)
        # One dense filter: at the widths of a search, it is faster than the two in turn.
        w = pointwise * F.transpose(depthwise, (1, 0, 2, 3))
        y = L.shared_norm(name, L.convolve(F.relu(y), w))
    pools = [L.gated(gates[name], L.pool(name, x)) for name in ("avg_pool_3x3", "max_pool_3x3")]
    return F.add_n(L.gated(small + large, y), *pools, L.gated(gates["skip_connect"], x))


def _draw_cell(axes: Any, title: str, cell: Cell) -> None:
    count = len(cell.nodes)
    axes.set(xlim=(-2.2, 2.2), ylim=(count + 1.2, -0.9))
    axes.text(0, -0.55, title, ha="center", fontsize=12, weight="bold")
    nodes = [box(axes, -1, 0, "0: cell k-2"), box(axes, 1, 0, "1: cell k-1")]
    for row, edges in enumerate(cell.nodes, 1):
        centre = (0.0, -0.75, 0.75)[(row - 1) % 3]  # staggered, so that arrows pass between boxes
        nodes.append(box(axes, centre, row + 0.2, f"{row + 1}: +"))
        for x, edge in zip((centre - 0.7, centre + 0.7), sorted(edges, key=lambda e: e.input)):
            operation = box(axes, x, row - 0.2, f"{edge.operation}({edge.input})", edge.operation)
            arrow(axes, nodes[edge.input], operation)
            arrow(axes, operation, nodes[-1])
    output = box(axes, 0, count + 0.9, "concat")
    for number in cell.outputs:
        arrow(axes, nodes[number], output, colour=ACCENT)
