"""Split a forward pass into stages: as few compiled ones as the functions on nnabla allow."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Union

from nnabla_core.engine.acceleration.compiled_stage import CompiledStage
from nnabla_core.engine.acceleration.graph import Graph, Operation
from nnabla_core.engine.acceleration.native_stage import NativeStage
from nnabla_core.engine.acceleration.watch import Watch

Stage = Union[CompiledStage, NativeStage]


def plan(
    operations: Sequence[Operation], native: Collection[Operation], graph: Graph, watch: Watch
) -> list[Stage]:
    """Stages that have the effect of running these operations of the graph in order."""
    stages: list[Stage] = []
    for group in _groups(operations, native):
        if group[0] in native:
            stages.append(NativeStage(group[0]))
        else:
            others = set(graph.operations).difference(group)
            needed = {port.memory for operation in others for port in operation.inputs}
            stages.append(CompiledStage(group, needed | watch.memory, watch))
    return stages


def _groups(
    operations: Sequence[Operation], native: Collection[Operation]
) -> Iterator[list[Operation]]:
    """A function on nnabla that is independent of the group before it goes ahead of that group."""
    group: list[Operation] = []
    read: set[int] = set()
    written: set[int] = set()
    for operation in operations:
        reads = {port.memory for port in operation.inputs}
        if operation not in native:
            group.append(operation)
            read |= reads
            written |= operation.written
            continue
        must_wait = (
            operation.is_python  # it may read or change any variable
            or reads & written
            or operation.written & read
            or operation.written & written
            or any(port.linked and port.memory in read for port in operation.inputs)  # a view
        )
        if group and must_wait:
            yield group
            group = []
            read = set()
            written = set()
        yield [operation]
    if group:
        yield group
