"""Micro networks: a stack of cells, each reading the two before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Callable, Literal, Optional

import nnabla as nn
import nnabla.functions as F
from pydantic import Field, model_validator

from enas.networks import layers as L
from enas.networks.layers import Gates, NetworkConfig
from nnabla_core import Config
from nnabla_core.graph import joined

MOST_NODES = 12

SearchedOperation = Literal[
    "sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3", "skip_connect"
]
Operation = Literal[SearchedOperation, "sep_conv_7x7", "dil_conv_3x3", "dil_conv_5x5"]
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


def standalone(
    image: nn.Variable, normal: Cell, reduction: Cell, model: NetworkConfig, mode: L.Mode
) -> list[nn.Variable]:
    """One architecture with weights of its own. Returns the output of each cell.

    The layout is that of DARTS, so its cells can be used as well.
    """

    def cell(inputs: list[nn.Variable], width: int, reduces: bool) -> nn.Variable:
        nodes = _fitted(inputs, width, inputs[1].shape[2], mode.norm)
        return _cell(nodes, reduction if reduces else normal, reduces, mode)

    return _stack(image, cell, model, mode.norm)


def shared(
    image: nn.Variable, normal: SharedCell, reduction: SharedCell, model: NetworkConfig
) -> nn.Variable:
    """The network of all children.

    A reduction cell halves its inputs first, so that an edge may read any node.
    """

    def cell(inputs: list[nn.Variable], width: int, reduces: bool) -> nn.Variable:
        size = (inputs[1].shape[2] + 1) // 2 if reduces else inputs[1].shape[2]
        return _any_cell(
            _fitted(inputs, width, size, L.shared_norm), reduction if reduces else normal
        )

    return _stack(image, cell, model, L.shared_norm)[-1]


def _stack(
    image: nn.Variable,
    cell: Callable[[list[nn.Variable], int, bool], nn.Variable],
    model: NetworkConfig,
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
