"""Run forward and backward passes of a graph with several roots, as nnabla would."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from nnabla_core.engine.acceleration.compiled_stage import CompiledStage
from nnabla_core.engine.acceleration.gradients import BackwardPass
from nnabla_core.engine.acceleration.graph import Graph, Operation
from nnabla_core.engine.acceleration.stages import Stage, plan
from nnabla_core.engine.acceleration.watch import Watch
from nnabla_core.errors import GraphError


class Runner:
    """Runs just what the roots that are asked for depend on, and each function once in a pass."""

    def __init__(self, graph: Graph, native: Collection[Operation]) -> None:
        self.graph = graph
        self.watch = Watch(graph, native)
        self._native = native
        self.computed_with = [self._roots_among(order) for order in graph.orders]
        """For each root, the roots that its forward pass computes."""
        self._plans: dict[tuple[int, ...], list[Stage]] = {}
        self._pass_count = 0
        self._asked: tuple[int, ...] = ()
        self._stages: list[Stage] = []
        """The roots asked for in the present forward pass, and the stages that ran for them."""
        self._latest: dict[int, list[Stage]] = {}
        """For each root, the stages of the pass that last computed it."""

    def begin_forward(self) -> None:
        """Start a pass: one call of nnabla's `forward` or `forward_all`."""
        self.watch.check_leaves()
        self._pass_count += 1
        is_power_of_two = self._pass_count & (self._pass_count - 1) == 0
        if is_power_of_two and self.watch.look_for_misuse():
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
        self._latest.update(dict.fromkeys(self.computed_with[root], self._stages))

    def backward(self, gradients: dict[int, np.ndarray]) -> None:
        """One backward pass, from the gradients of some roots."""
        if not gradients.keys() <= self._latest.keys():
            raise GraphError("An accelerated variable needs a forward pass before a backward one.")
        for stages in {id(self._latest[root]): self._latest[root] for root in gradients}.values():
            backward_pass = BackwardPass()
            for root, gradient in gradients.items():
                if self._latest[root] is stages:
                    variable = self.graph.roots[root]
                    backward_pass.add((hash(variable), True), variable, gradient)
            for stage in reversed(stages):
                stage.backward(backward_pass)

    def _plan(self, root: int) -> list[Stage]:
        done = {operation for earlier in self._asked for operation in self.graph.orders[earlier]}
        operations = [operation for operation in self.graph.orders[root] if operation not in done]
        stages = plan(operations, self._native, self.graph, self.watch)
        variable = self.graph.roots[root]
        if variable.size == 1 and stages and isinstance(stages[-1], CompiledStage):
            stages[-1].expect_loss(variable)
        return stages

    def _roots_among(self, operations: Collection[Operation]) -> list[int]:
        computed = {port.identity for operation in operations for port in operation.outputs}
        return [index for index, root in enumerate(self.graph.roots) if hash(root) in computed]
