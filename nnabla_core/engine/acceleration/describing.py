"""Describe consecutive operations as a Segment, and a backward pass through them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence

from nnabla_core.engine.acceleration.graph import GradientKey, Operation, Port, reached_by_gradient
from nnabla_core.engine.program import Node, Shape
from nnabla_core.engine.segment import Backward, Flow, Instruction, Segment


class Description:
    """A Segment, and the variables that its inputs come from and its outputs go to."""

    def __init__(self, operations: Sequence[Operation], needed: Collection[int]) -> None:
        """`needed` is the memory that is read outside these operations."""
        self._numbers = itertools.count()
        self._instructions: list[Instruction] = []
        self._positions: dict[Operation, int] = {}
        self._contents: dict[int, dict[Shape, int]] = {}
        """For each memory, its present value in each shape that it has been read in."""
        self._sources: dict[int, Port] = {}
        self._last_writes: dict[int, tuple[Operation, Port, int]] = {}
        for operation in operations:
            self._add(operation)

        kept = [write for memory, write in self._last_writes.items() if memory in needed]
        self.inputs = list(self._sources.values())
        self.outputs = [(operation, port) for operation, port, _ in kept]
        self.segment = Segment(
            inputs={number: port.shape for number, port in self._sources.items()},
            instructions=tuple(self._instructions),
            outputs=tuple(number for _, _, number in kept),
        )

    def backward(
        self, given: Sequence[Port], watched: Collection[GradientKey]
    ) -> tuple[Backward, list[Port]]:
        """The pass from the gradients of `given`, and the variables that it gives gradients."""
        numbers: dict[GradientKey, int] = defaultdict(itertools.count().__next__)
        operations = list(self._positions)
        computed = {port.gradient for operation in operations for port in operation.outputs}
        flows = {}
        wanted = {}
        for operation, targets in reached_by_gradient(operations, [p.gradient for p in given]):
            flows[self._positions[operation]] = Flow(
                outputs=tuple(numbers[port.gradient] for port in operation.outputs),
                inputs=tuple(None if p is None else numbers[p.gradient] for p in targets),
            )
            for port in filter(None, targets):
                if port.gradient not in computed or port.gradient in watched:
                    wanted[numbers[port.gradient]] = port
        shapes = {numbers[port.gradient]: port.shape for port in given}
        return Backward(shapes, flows, tuple(wanted)), list(wanted.values())

    def _add(self, operation: Operation) -> None:
        reads = tuple(self._read(port) for port in operation.inputs)
        targets = (*operation.outputs, *operation.overwritten)
        writes = tuple(next(self._numbers) for _ in targets)
        self._positions[operation] = len(self._instructions)
        self._instructions.append(Instruction(operation.node, reads, writes))
        for port, number in zip(targets, writes):
            if operation.is_view:
                self._contents[port.memory][port.shape] = number
            else:
                self._contents[port.memory] = {port.shape: number}
                self._last_writes[port.memory] = (operation, port, number)

    def _read(self, port: Port) -> int:
        """The number of the value that this variable holds by now."""
        contents = self._contents.setdefault(port.memory, {})
        if port.shape in contents:
            return contents[port.shape]
        number = next(self._numbers)
        if contents:
            reshape = Node("Reshape", {"shape": port.shape}, (0,), (False,), (1,), (port.shape,))
            self._instructions.append(Instruction(reshape, (min(contents.values()),), (number,)))
        else:
            self._sources[number] = port
        contents[port.shape] = number
        return number
