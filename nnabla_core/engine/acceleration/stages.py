"""Split a forward pass into stages: as few compiled ones as the functions on nnabla allow."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Union

import numpy as np

from nnabla_core.engine.acceleration import residence
from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.placement import fingerprint
from nnabla_core.engine.acceleration.transfers import BackwardPass, DeviceTransfer, HostTransfer
from nnabla_core.engine.recorder import GradientKey, Numbering, Operation, Port, reached_by_gradient
from nnabla_core.engine.segment import Backward, Flow, Packing, Segment
from nnabla_core.engine.user_rules import USER_RULES
from nnabla_core.engine.variables import stored_type, view_array, write_array
from nnabla_core.engine.xla.segments import Executable

Stage = Union["CompiledStage", "NativeStage"]

_GIVE_INDICES = ("Max", "Min", "Sort", "TopKData")
_EXECUTABLES_KEPT = 32
_executables: dict[object, Executable] = {}


def stages_of(operations: Sequence[Operation], graph: AcceleratedGraph) -> list[Stage]:
    """Stages that have the effect of running these operations of the graph in order."""
    return [
        NativeStage(group[0]) if group[0] in graph.native else CompiledStage(group, graph)
        for group in _groups(operations, graph.native)
    ]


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
            written.update(operation.written)
            continue
        must_wait = (
            operation.is_python  # it may read or change any variable
            or reads & written
            or operation.written.keys() & (read | written)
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


class NativeStage:
    """One function that nnabla runs. As the user's own object, it keeps its state and seed."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self.written = set(operation.written)
        self._inputs = [port.variable for port in operation.inputs]
        self._outputs = [port.variable for port in operation.outputs]
        if operation.is_random and operation.name == "Dropout":
            del self._outputs[1]  # the mask, which nnabla's function does not list

    def forward(self) -> None:
        """Compute the outputs."""
        self._operation.function.forward(self._inputs, self._outputs)

    def backward(self, backward_pass: BackwardPass) -> None:
        """Add to the gradients of the inputs, if a gradient has reached an output."""
        operation = self._operation
        if not any(port.gradient in backward_pass.reached for port in operation.outputs):
            return
        if not any(variable.need_grad for variable in self._inputs):
            return
        for port in operation.outputs:
            backward_pass.reach(port)
        for port in operation.inputs:
            if port.variable.need_grad and operation.name == "Sink":  # it may pass on a user's `.g`
                backward_pass.reached.add(port.gradient)
            elif port.variable.need_grad:
                backward_pass.reach(port)
        accumulate = [
            not variable.grad.zeroing or self._inputs.count(variable) > 1
            for variable in self._inputs
        ]
        operation.function.backward(self._inputs, self._outputs, accumulate)


@dataclass(eq=False)
class Route:
    """The backward pass from some outputs, while `need_grad` is as it was."""

    backward: Backward
    targets: list[Port]
    packing: Packing
    executable: Executable | None = None


class _Request:
    """A route, and a copy of the gradients that it begins with."""

    def __init__(self, route: Route, gradients: Sequence[np.ndarray]) -> None:
        self.route = route
        self.blocks = route.packing.new_blocks()
        self._gradients = route.packing.unpack(self.blocks)
        for copy, gradient in zip(self._gradients, gradients):
            copy[...] = gradient

    def matches(self, route: Route, gradients: Sequence[np.ndarray]) -> bool:
        """Whether the request is for this route and these gradients."""
        return route is self.route and all(map(np.array_equal, gradients, self._gradients))


class CompiledStage:
    """Consecutive functions that XLA runs as one program, between nnabla's arrays.

    XLA is fastest with the forward and the backward pass in one program: nothing between them is
    written out. nnabla asks for them in two calls. So a stage whose latest backward passes all
    began with the same gradients, as a loss's do, expects those again and computes both in
    `forward`. Any other backward pass computes both anew, from a copy of what `forward` read.
    """

    def __init__(self, operations: Sequence[Operation], graph: AcceleratedGraph) -> None:
        self.graph = graph
        self._recording = graph.recording
        self.operations = operations
        self.computed = {port.gradient: port for each in operations for port in each.outputs}
        self.numbering = Numbering(operations)
        self._sources = list(self.numbering.sources.values())

        others = set(graph.operations).difference(operations)
        needed = graph.kept | {port.memory for each in others for port in each.inputs}
        self.outputs = [port for memory, port in self.numbering.written.items() if memory in needed]
        self.written = {port.memory for port in self.outputs}
        for memory in self.written:
            graph.untouched.pop(memory, None)
        self.segment = Segment(
            inputs={number: port.shape for number, port in self.numbering.sources.items()},
            nodes=tuple(self.numbering.nodes),
            outputs=tuple(map(self.numbering.number, self.outputs)),
            precision=graph.precision,
            is_resident=residence.is_on,
        )

        indices = {port for each in operations for port in _index_outputs(each)}
        typed = [(port, np.uint64 if port in indices else np.float32) for port in self.outputs]
        self.transfer = (DeviceTransfer if residence.is_on else HostTransfer)(self._sources, typed)
        self._forward_alone: Executable | None = None
        self._routes: dict[object, Route] = {}
        self._history: deque[_Request | None] = deque([None, None], maxlen=2)
        """The request that followed each of the last two forward passes."""
        self._ready: tuple[_Request, list[Any]] | None = None

    def expect(self, gradients: Mapping[Port, float]) -> None:
        """Assume that a backward pass from these gradients follows the first forward pass."""
        values = {
            p.gradient: value for p, value in gradients.items() if p.gradient in self.computed
        }
        keys = sorted(values)
        route = self.route(keys)
        if route.targets:
            given = [np.full(self.computed[key].shape, values[key], np.float32) for key in keys]
            request = _Request(route, given)
            self._history.extend([request, request])

    def prepare(self) -> Executable:
        """The program that the next forward pass runs."""
        request = self._expected()
        if request is not None:
            return self._both(request.route)
        if self._forward_alone is None:
            self._forward_alone = compiled(self.segment, None)
        return self._forward_alone

    def forward(self) -> None:
        """Compute the outputs, and the gradients that are expected."""
        executable = self.prepare()
        request = self._expected()
        self._ready = None
        self.transfer.gather()
        results = executable(self.transfer.arguments, [] if request is None else request.blocks)
        if request is not None:
            self._ready = (request, results[len(self.outputs) :])
        self._history.append(None)
        self.transfer.write_outputs(results)

    def backward(self, backward_pass: BackwardPass) -> None:
        """Add to the gradients of the inputs, from the gradients that have reached the outputs."""
        keys = sorted(self.computed.keys() & backward_pass.reached)
        route = self.route(keys)
        if not route.targets:
            return
        given = [view_array(self.computed[key].variable.grad) for key in keys]
        request = self._history[0]
        if request is None or not request.matches(route, given):
            request = _Request(route, given)
        self._history[1] = request
        if self._ready is not None and self._ready[0] is request:
            gradients = self._ready[1]
        else:
            results = self._both(route)(self.transfer.arguments, request.blocks)
            gradients = results[len(self.outputs) :]
        shares = []
        for port, gradient in zip(route.targets, gradients):
            if port.gradient in self.computed:  # a kept variable, and the whole of its gradient
                self.transfer.write_gradient(port, gradient)
            else:
                shares.append((port, gradient))
        self.transfer.add_gradients(shares, backward_pass)

    def is_stale(self, memory: Collection[int]) -> bool:
        """Whether any input in this memory has changed since the forward pass."""
        return any(port.memory in memory and self.transfer.is_stale(port) for port in self._sources)

    @contextmanager
    def on_nnabla(self, preserved: Iterable[Port] = ()) -> Iterator[list[NativeStage]]:
        """Repeat the latest forward pass on nnabla, from the same inputs. Gives its stages.

        Afterwards the inputs, the outputs and the `preserved` variables are as they were.
        """
        stale = [port for port in self._sources if self.transfer.is_stale(port)]
        arrays = [port.variable.data for port in (*stale, *self.outputs, *preserved)]
        saved = [(a, np.array(a.get_data("r"))) for a in arrays if stored_type(a) is not None]
        stages = list(map(NativeStage, self.operations))
        try:
            for port in stale:
                write_array(port.variable.data, self.transfer.gathered(port))
            for stage in stages:
                stage.forward()
            yield stages
        finally:
            for array, contents in saved:
                array.data = contents

    def _expected(self) -> _Request | None:
        earlier, latest = self._history
        return latest if latest is earlier else None

    def route(self, keys: Sequence[GradientKey]) -> Route:
        """The backward pass from the gradients that `keys` name, to those that are kept."""
        signature = (self._recording.watch.flags, *keys)
        if signature not in self._routes:
            self._routes[signature] = self.new_route(keys, self.graph.kept_gradients)
        return self._routes[signature]

    def new_route(self, keys: Sequence[GradientKey], kept: Collection[GradientKey]) -> Route:
        """The backward pass from the gradients that `keys` name, to the inputs' and to `kept`."""
        numbers: dict[GradientKey, int] = defaultdict(itertools.count().__next__)
        flows = {}
        wanted = {}
        for operation, targets in reached_by_gradient(self.operations, keys):
            flows[self.numbering.positions[operation]] = Flow(
                outputs=tuple(numbers[port.gradient] for port in operation.outputs),
                inputs=tuple(None if p is None else numbers[p.gradient] for p in targets),
            )
            for port in filter(None, targets):
                key = port.gradient
                if key not in self.computed or key in kept:
                    wanted[numbers[key]] = port
        given = {numbers[key]: self.computed[key].shape for key in keys}
        backward = Backward(given, flows, tuple(wanted))
        return Route(backward, list(wanted.values()), Packing(given.values()))

    def _both(self, route: Route) -> Executable:
        if route.executable is None:
            route.executable = compiled(self.segment, route.backward)
        return route.executable


def _index_outputs(operation: Operation) -> tuple[Port, ...]:
    """The outputs that are integers in nnabla. Scripts index NumPy arrays with them."""
    if operation.name not in _GIVE_INDICES:
        return ()
    return operation.outputs if operation.args.get("only_index") else operation.outputs[1:]


def compiled(segment: Segment, backward: Backward | None) -> Executable:
    """A script that builds the same graph again gets the same executable."""
    key = (fingerprint([segment, backward]), *USER_RULES.items())
    if key not in _executables:
        if len(_executables) == _EXECUTABLES_KEPT:
            del _executables[next(iter(_executables))]
        _executables[key] = Executable(segment, backward)
    return _executables[key]
