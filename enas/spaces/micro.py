"""The micro space (Pham et al. 2018, section 2.4): a normal and a reduction cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, get_args

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field

from enas.drawing import draw_cells
from enas.networks import micro
from enas.networks.layers import Mode, NetworkConfig, gates_of
from enas.networks.rollout import Rollout
from enas.spaces.space import Architecture, Space
from nnabla_core.config import VariantConfig

OPERATIONS = get_args(micro.SearchedOperation)


class Micro(Architecture):
    """A network of the micro space."""

    space: str = "micro"
    normal: micro.Cell
    reduction: micro.Cell

    def network(self, image: nn.Variable, model: NetworkConfig, mode: Mode) -> list[nn.Variable]:
        return micro.standalone(image, self.normal, self.reduction, model, mode)

    def space_keys(self) -> dict[str, Any]:
        return {"nodes": len(self.normal.nodes)}

    def draw(self, figure: Any) -> None:
        draw_cells(figure, {"normal cell": self.normal, "reduction cell": self.reduction})


class MicroSpace(Space):
    """For each node of the normal cell, then of the reduction cell: two inputs, two operations."""

    class Config(VariantConfig):
        former_keys = {"model.nodes": "nodes"}

        nodes: Annotated[int, Field(ge=1, le=micro.MOST_NODES)] = 3
        """Nodes in each cell, besides its two inputs."""

    config: Config
    architecture = Micro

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
        normal, reduction = (micro.Cell(nodes=tuple(map(_edges, cell))) for cell in cells)
        return Micro(normal=normal, reduction=reduction)

    def shared_network(
        self, image: nn.Variable, decisions: nn.Variable, model: NetworkConfig
    ) -> nn.Variable:
        count = self.config.nodes
        remaining = iter(F.split(decisions))
        nodes = []
        for _ in range(2 * count):
            inputs = [next(remaining), next(remaining)]
            nodes.append([(source, gates_of(next(remaining), OPERATIONS)) for source in inputs])
        return micro.shared(image, nodes[:count], nodes[count:], model)


def _edges(node: list[int]) -> tuple[micro.Edge, micro.Edge]:
    first_input, second_input, first_operation, second_operation = node
    return (
        micro.Edge(input=first_input, operation=OPERATIONS[first_operation]),
        micro.Edge(input=second_input, operation=OPERATIONS[second_operation]),
    )
