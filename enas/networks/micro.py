"""Micro networks: a stack of cells, each reading the two before it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

import nnabla as nn
import nnabla.functions as F

from enas.architectures import Cell, Micro
from enas.config import NetworkConfig
from enas.networks import layers as L
from nnabla_core.graph.ops import joined

SharedEdge = tuple[nn.Variable, Mapping[str, nn.Variable]]
"""The number of the input, and a gate for each operation."""
SharedCell = Sequence[Sequence[SharedEdge]]


def standalone(
    image: nn.Variable, architecture: Micro, model: NetworkConfig, mode: L.Mode
) -> list[nn.Variable]:
    """The output of each cell. The layout is that of DARTS, so its cells can be used as well."""

    def cell(inputs: list[nn.Variable], width: int, reduces: bool) -> nn.Variable:
        nodes = _fitted(inputs, width, inputs[1].shape[2], mode.norm)
        return _cell(
            nodes, architecture.reduction if reduces else architecture.normal, reduces, mode
        )

    return _stack(image, cell, model, mode.norm)


def shared(
    image: nn.Variable, normal: SharedCell, reduction: SharedCell, model: NetworkConfig
) -> nn.Variable:
    """A reduction cell halves its inputs first, so that an edge may read any node."""

    def cell(inputs: list[nn.Variable], width: int, reduces: bool) -> nn.Variable:
        size = -(-inputs[1].shape[2] // 2) if reduces else inputs[1].shape[2]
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
        width *= 1 + reduces
        with nn.parameter_scope(f"cell{index}"):
            outputs.append(cell(outputs[-2:], width, reduces))
    return outputs[2:]


def _fitted(inputs: list[nn.Variable], width: int, size: int, norm: L.Norm) -> list[nn.Variable]:
    fitted = []
    for name, x in zip(("input0", "input1"), inputs):
        if x.shape[2] > 2 * size:  # two reduction cells in a row
            x = L.pool("avg_pool_3x3", x, stride=2)
        fitted.append((L.project if x.shape[2] == size else _halved)(name, x, width, norm))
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
            x, stride = nodes[edge.input], 2 if reduces and edge.input < 2 else 1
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
    kernel, dilated = int(name[-1]), name.startswith("dil")
    x = norm("first", L.separable("first", F.relu(x), kernel, stride, dilation=1 + dilated))
    return x if dilated else norm("second", L.separable("second", F.relu(x), kernel))


def _any_cell(nodes: list[nn.Variable], cell: SharedCell) -> nn.Variable:
    for edges in cell:
        terms = []
        for side, edge in enumerate(edges):
            with nn.parameter_scope(f"node{len(nodes)}/edge{side}"):
                terms.append(_any_edge(nodes, *edge))
        nodes = [*nodes, F.add2(*terms)]

    # The nodes that nothing reads are projected, each by its own row, and summed.
    sources, width = [source for edges in cell for source, _ in edges], nodes[0].shape[1]
    table, parts = L.filter_table("output", len(cell), width, width, 1, 1), []
    for number in range(2, len(nodes)):
        unread = F.mul_n(*(F.not_equal_scalar(source, number) for source in sources))
        parts.append(L.gated(unread, F.reshape(table[number - 2], (width, width, 1, 1))))
    return L.shared_norm("output", L.convolve(F.relu(joined(nodes[2:])), joined(parts)))


def _any_edge(
    nodes: list[nn.Variable], source: nn.Variable, gates: Mapping[str, nn.Variable]
) -> nn.Variable:
    """Each pair of an input and a separable convolution has weights of its own."""
    x = F.add_n(*(L.gated(F.equal_scalar(source, i), node) for i, node in enumerate(nodes)))
    small, large, width = gates["sep_conv_3x3"], gates["sep_conv_5x5"], x.shape[1]
    count, y = len(nodes), x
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
