"""Run forward and backward passes of a graph with several roots, as nnabla would."""

from __future__ import annotations

import numpy as np

from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.stages import BackwardPass, CompiledStage, Stage, stages_of
from nnabla_core.errors import GraphError


class Passes:
    """Runs just what the roots that are asked for depend on, and each function once in a pass."""

    def __init__(self, graph: AcceleratedGraph) -> None:
        self.graph = graph
        self._plans: dict[tuple[int, ...], list[Stage]] = {}
        self._pass_count = 0
        self._asked: tuple[int, ...] = ()
        self._stages: list[Stage] = []
        """The roots asked for in the present forward pass, and the stages that ran for them."""
        self._latest: dict[int, list[Stage]] = {}
        """For each root, the stages of the pass that last computed it."""

    def begin_forward(self) -> None:
        """Start a pass: one call of nnabla's `forward` or `forward_all`."""
        if self.graph.follow_changes():
            self._plans.clear()
            self._pass_count = 0
        self._pass_count += 1
        is_power_of_two = self._pass_count & (self._pass_count - 1) == 0
        if is_power_of_two and self.graph.look_for_misuse():
            self._plans.clear()
        self._asked = ()
        self._stages = []

    def forward(self, root: int) -> None:
        """Compute one root, without repeating what this pass has computed."""
        asked = (*self._asked, root)
        if asked not in self._plans:
            self._plans[asked] = self._plan(root)
        for stage in self._plans[asked]:
            stage.forward()
            self._stages.append(stage)
        self._asked = asked
        self._latest.update(dict.fromkeys(self.graph.computed_with[root], self._stages))

    def backward(self, gradients: dict[int, np.ndarray]) -> None:
        """One backward pass, from the gradients of some roots."""
        if not gradients.keys() <= self._latest.keys():
            raise GraphError("An accelerated variable needs a forward pass before a backward one.")
        for stages in {id(self._latest[root]): self._latest[root] for root in gradients}.values():
            backward_pass = BackwardPass()
            for root, gradient in gradients.items():
                if self._latest[root] is stages:
                    backward_pass.add(self.graph.roots[root], gradient)
            for stage in reversed(stages):
                stage.backward(backward_pass)

    def _plan(self, root: int) -> list[Stage]:
        done = {operation for earlier in self._asked for operation in self.graph.orders[earlier]}
        operations = [operation for operation in self.graph.orders[root] if operation not in done]
        stages = stages_of(operations, self.graph)
        port = self.graph.roots[root]
        if port.variable.size == 1 and stages and isinstance(stages[-1], CompiledStage):
            stages[-1].expect_loss(port)
        return stages
