"""The two search spaces: their decisions, and the architecture that a row of them stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Union, get_args

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas.architectures import (
    Architecture,
    Cell,
    Edge,
    Layer,
    LayerOperation,
    Macro,
    Micro,
    SearchedEdge,
)
from enas.config import NetworkConfig, SpaceConfig
from enas.controller import Rollout
from enas.networks import macro, micro

LAYER_OPERATIONS = get_args(LayerOperation)
EDGE_OPERATIONS = get_args(SearchedEdge)


@dataclass(frozen=True)
class MacroSpace:
    """For each layer: its operation, then whether it takes a skip from each earlier layer."""

    layers: int

    @property
    def options(self) -> tuple[int, ...]:
        return tuple(n for i in range(self.layers) for n in (len(LAYER_OPERATIONS), *[2] * i))

    def decide(self, rollout: Rollout) -> None:
        anchors: list[nn.Variable] = []
        x = rollout.start
        for _ in range(self.layers):
            rollout.read(x)
            anchor = rollout.read(rollout.operation(len(LAYER_OPERATIONS)))
            x = rollout.any_of(anchors) if anchors else rollout.start
            anchors.append(anchor)

    def decode(self, decisions: Sequence[int]) -> Macro:
        rest, layers = iter(decisions), []
        for index in range(self.layers):
            operation = LAYER_OPERATIONS[next(rest)]
            skips = tuple(earlier for earlier in range(index) if next(rest))
            layers.append(Layer(operation=operation, skips=skips))
        return Macro(layers=tuple(layers))

    def features(
        self, image: nn.Variable, decisions: nn.Variable, model: NetworkConfig
    ) -> nn.Variable:
        """The shared-weight network, as whichever child `decisions` holds."""
        rest, layers = iter(F.split(decisions)), []
        for index in range(self.layers):
            operation = _one_hot(next(rest), LAYER_OPERATIONS)
            layers.append((operation, [next(rest) for _ in range(index)]))
        return macro.shared(image, layers, model)


@dataclass(frozen=True)
class MicroSpace:
    """For each node of the normal cell, then of the reduction cell: two inputs, two operations."""

    nodes: int

    @property
    def options(self) -> tuple[int, ...]:
        operations = len(EDGE_OPERATIONS)
        node_options = [(i, i, operations, operations) for i in range(2, self.nodes + 2)]
        return 2 * tuple(n for node in node_options for n in node)

    def decide(self, rollout: Rollout) -> None:
        for _ in ("normal", "reduction"):
            anchors = [rollout.read(rollout.start) for _ in range(2)]
            for _ in range(self.nodes):
                rollout.read(rollout.start)
                for _ in range(2):
                    rollout.read(rollout.one_of(anchors))
                for _ in range(2):
                    rollout.read(rollout.operation(len(EDGE_OPERATIONS)))
                anchors.append(rollout.hidden)

    def decode(self, decisions: Sequence[int]) -> Micro:
        def edges(node: list[int]) -> tuple[Edge, Edge]:
            a, b = (Edge(input=node[i], operation=EDGE_OPERATIONS[node[i + 2]]) for i in (0, 1))
            return a, b

        cells = np.reshape(decisions, (2, self.nodes, 4)).tolist()
        normal, reduction = (Cell(nodes=tuple(map(edges, cell))) for cell in cells)
        return Micro(normal=normal, reduction=reduction)

    def features(
        self, image: nn.Variable, decisions: nn.Variable, model: NetworkConfig
    ) -> nn.Variable:
        """The shared-weight network, as whichever child `decisions` holds."""
        rest, nodes = iter(F.split(decisions)), []
        for _ in range(2 * self.nodes):
            inputs = next(rest), next(rest)
            nodes.append([(source, _one_hot(next(rest), EDGE_OPERATIONS)) for source in inputs])
        return micro.shared(image, nodes[: self.nodes], nodes[self.nodes :], model)


Space = Union[MacroSpace, MicroSpace]


def space_for(model: SpaceConfig) -> Space:
    return MacroSpace(model.layers) if model.space == "macro" else MicroSpace(model.nodes)


def space_of(architecture: Architecture) -> Space:
    if isinstance(architecture, Macro):
        return MacroSpace(len(architecture.layers))
    return MicroSpace(len(architecture.normal.nodes))


def random_decisions(space: Space, random: np.random.Generator) -> list[int]:
    """Every architecture of the space is equally likely."""
    return list(random.integers(np.array(space.options)).tolist())


def _one_hot(decision: nn.Variable, names: Sequence[str]) -> dict[str, nn.Variable]:
    return {name: F.equal_scalar(decision, index) for index, name in enumerate(names)}
