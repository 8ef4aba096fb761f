"""Run forward and backward passes of a graph with several roots, as nnabla would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnabla_core.engine.acceleration.checking import Check
from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.history import CompiledPass
from nnabla_core.engine.acceleration.stages import CompiledStage, Stage, stages_of
from nnabla_core.engine.acceleration.transfers import BackwardPass
from nnabla_core.engine.recorder import Port, reached_by_gradient
from nnabla_core.errors import GraphError
from nnabla_core.graph.functions import warn_user


class _Plan(NamedTuple):
    """The stages that compute some roots, and the addresses of their functions."""

    stages: list[Stage]
    functions: frozenset[int]


class Passes:
    """Runs just what the roots that are asked for depend on, and each function once in a pass."""

    def __init__(self, graph: AcceleratedGraph, check: Check | None = None) -> None:
        self.graph = graph
        self.expected: dict[int, float] | None = None
        """The gradients of roots that the first backward pass should begin with, if known."""
        self.current = CompiledPass(graph)
        self._check = check
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self._pass_count = 0
        self._asked: tuple[int, ...] = ()
        """The roots asked for in the present forward pass."""
        self._latest: dict[int, CompiledPass] = {}
        """For each root, the pass that last computed it."""
        self._read_by_backward: dict[object, set[int]] = {}

    def begin_forward(self) -> None:
        """Start a pass: one call of nnabla's `forward` or `forward_all`."""
        if self.graph.follow_changes():
            self._plans.clear()
            self._read_by_backward.clear()
            self._pass_count = 0
        self._pass_count += 1
        if self._pass_count & (self._pass_count - 1) == 0:  # a power of two
            self.graph.look_for_other_users()
        self._asked = ()
        self.current = CompiledPass(self.graph)
        if self._check is not None:
            self._check.begin_step(self.graph)

    def stages(self, roots: Sequence[int]) -> list[Stage]:
        """What `forward` would run for these roots."""
        key = (self._asked, tuple(roots))
        if key not in self._plans:
            self._plans[key] = self._plan(roots)
        return self._plans[key].stages

    def prepare(self, roots: Sequence[int]) -> None:
        """Compile those stages. It changes no variable."""
        for stage in self.stages(roots):
            if isinstance(stage, CompiledStage):
                stage.prepare()

    def forward(self, roots: Sequence[int]) -> None:
        """Compute some roots, without repeating what this pass has computed."""
        stages = self.stages(roots)
        self.current.add(self._plans[self._asked, tuple(roots)].functions)
        for stage in stages:
            stage.forward()
            self.current.stages.append(stage)
            if self._check is not None and isinstance(stage, CompiledStage):
                self._check.forward(stage)
        self._asked = (*self._asked, *roots)
        for root in roots:
            self._latest.update(dict.fromkeys(self.graph.computed_with[root], self.current))

    def backward(self, gradients: Mapping[int, np.ndarray]) -> None:
        """One backward pass, from the gradients of some roots."""
        if not gradients.keys() <= self._latest.keys():
            raise GraphError("An accelerated variable needs a forward pass before a backward one.")
        for compiled in dict.fromkeys(self._latest[root] for root in gradients):
            own = {
                self.graph.roots[root]: gradient
                for root, gradient in gradients.items()
                if self._latest[root] is compiled
            }
            if self.is_stale(compiled, list(own)):
                warn_user(
                    "A parameter or an input changed between forward and backward. These gradients "
                    "are those of the forward pass as it ran; nnabla would mix its old activations "
                    "with the new values. Call forward again after the change."
                )
            self.backward_through(compiled, own)

    def backward_through(self, compiled: CompiledPass, given: Mapping[Port, np.ndarray]) -> None:
        """The backward pass of one forward pass, from the gradients of any of its variables."""
        backward_pass = BackwardPass()
        for port, gradient in given.items():
            backward_pass.add(port, gradient)
        for stage in reversed(compiled.stages):
            if self._check is not None and isinstance(stage, CompiledStage):
                self._check.backward(stage, backward_pass)
            stage.backward(backward_pass)
        self.graph.shared_vectors.rewind(list(given), self.graph.recording.watch.flags)
        compiled.has_run_backward = True

    def is_stale(
        self, compiled: CompiledPass, start: Sequence[Port], was_rerun: bool = False
    ) -> bool:
        """Whether anything that nnabla's backward pass would read has changed since `forward`.

        If another pass has run a part of the graph again, then any input could have reached it.
        """
        key = (self.graph.recording.watch.flags, was_rerun, *start)
        if key not in self._read_by_backward:
            flows = reached_by_gradient(self.graph.operations, [port.gradient for port in start])
            operations = self.graph.operations if was_rerun else [each for each, _ in flows]
            read = {port.memory for operation in operations for port in operation.inputs}
            self._read_by_backward[key] = read - self.graph.state
        read = self._read_by_backward[key]
        return any(s.is_stale(read) for s in compiled.stages if isinstance(s, CompiledStage))

    def _plan(self, roots: Sequence[int]) -> _Plan:
        graph = self.graph
        done = {operation for earlier in self._asked for operation in graph.orders[earlier]}
        ordered = dict.fromkeys(operation for root in roots for operation in graph.orders[root])
        operations = [operation for operation in ordered if operation not in done]
        stages = stages_of(operations, graph)
        expected = self.expected
        if expected is None:  # a single number is taken for a loss
            expected = {root: 1 for root in roots[-1:] if graph.roots[root].variable.size == 1}
        if stages and isinstance(stages[-1], CompiledStage):
            stages[-1].expect({graph.roots[root]: value for root, value in expected.items()})
        recorded = {hash(operation.function) for operation in graph.recording.operations}
        return _Plan(stages, frozenset(recorded & {hash(each.function) for each in operations}))
