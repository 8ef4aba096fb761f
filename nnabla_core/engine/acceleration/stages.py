"""Split a forward pass into stages: as few compiled ones as the functions on nnabla allow."""

from __future__ import annotations

import itertools
import warnings
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Union

import numpy as np

from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.placement import fingerprint
from nnabla_core.engine.recorder import GradientKey, Numbering, Operation, Port, reached_by_gradient
from nnabla_core.engine.segment import Backward, Flow, Packing, Segment
from nnabla_core.engine.user_rules import USER_RULES
from nnabla_core.engine.variables import Copy, add_to_array, view_array, write_array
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


class BackwardPass:
    """Puts one pass's gradients into nnabla's variables, by nnabla's rules for accumulating."""

    def __init__(self) -> None:
        self.reached: set[GradientKey] = set()

    def reach(self, port: Port) -> None:
        """Prepare a gradient to be added to. A leaf keeps what it has; any other starts at zero."""
        if port.linked and port.gradient not in self.reached:
            port.variable.grad.zero()
        self.reached.add(port.gradient)

    def add(self, port: Port, gradient: np.ndarray) -> None:
        """Add one share of a variable's gradient."""
        self.reach(port)
        add_to_array(port.variable.grad, gradient)


class NativeStage:
    """One function that nnabla runs. As the user's own object, it keeps its state and seed."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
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
class _Route:
    """The backward pass from some outputs, while `need_grad` is as it was."""

    backward: Backward
    targets: list[Port]
    packing: Packing
    executable: Executable | None = None


class _Request:
    """A route, and a copy of the gradients that it begins with."""

    def __init__(self, route: _Route, gradients: Sequence[np.ndarray]) -> None:
        self.route = route
        self.blocks = route.packing.new_blocks()
        self._gradients = route.packing.unpack(self.blocks)
        for copy, gradient in zip(self._gradients, gradients):
            copy[...] = gradient

    def matches(self, route: _Route, gradients: Sequence[np.ndarray]) -> bool:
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
        self._graph = graph
        self._recording = graph.recording
        self._operations = operations
        self._computed = {port.gradient: port for each in operations for port in each.outputs}
        numbering = Numbering(operations)
        self._positions = numbering.positions

        others = set(graph.operations).difference(operations)
        needed = graph.kept | {port.memory for each in others for port in each.inputs}
        outputs = [port for memory, port in numbering.written.items() if memory in needed]
        graph.note_written(port.memory for port in outputs)
        indices = {port for each in operations for port in _index_outputs(each)}
        self._outputs = [(p.variable, np.uint64 if p in indices else np.float32) for p in outputs]
        self._segment = Segment(
            inputs={number: port.shape for number, port in numbering.sources.items()},
            nodes=tuple(numbering.nodes),
            outputs=tuple(map(numbering.number, outputs)),
        )

        packing = Packing(self._segment.inputs.values())
        self._blocks = packing.new_blocks()
        rooms = zip(numbering.sources.values(), packing.unpack(self._blocks))
        self._inputs = {port: Copy(port.variable, room) for port, room in rooms}
        self._forward_alone: Executable | None = None
        self._routes: dict[object, _Route] = {}
        self._history: deque[_Request | None] = deque([None, None], maxlen=2)
        """The request that followed each of the last two forward passes."""
        self._ready: tuple[_Request, list[np.ndarray]] | None = None

    def expect_loss(self, loss: Port) -> None:
        """If this stage computes `loss`, assume that `loss.backward()` follows its first pass."""
        if loss.gradient in self._computed:
            route = self._route([loss.gradient])
            if route.targets:
                request = _Request(route, [np.ones(loss.shape, np.float32)])
                self._history.extend([request, request])

    def forward(self) -> None:
        """Compute the outputs, and the gradients that are expected."""
        for copy in self._inputs.values():
            copy.refresh()
        earlier, latest = self._history
        if latest is not None and latest is earlier:
            results = self._run_both(latest)
            self._ready = (latest, results[len(self._outputs) :])
        else:
            if self._forward_alone is None:
                self._forward_alone = _compile(self._segment, None)
            results = self._forward_alone(self._blocks)
            self._ready = None
        self._history.append(None)
        for (variable, dtype), result in zip(self._outputs, results):
            write_array(variable.data, result, dtype)

    def backward(self, backward_pass: BackwardPass) -> None:
        """Add to the gradients of the inputs, from the gradients that have reached the outputs."""
        keys = sorted(self._computed.keys() & backward_pass.reached)
        route = self._route(keys)
        if not route.targets:
            return
        self._check_inputs_are_unchanged()
        given = [view_array(self._computed[key].variable.grad) for key in keys]
        request = self._history[0]
        if request is None or not request.matches(route, given):
            request = _Request(route, given)
        self._history[1] = request
        if self._ready is not None and self._ready[0] is request:
            gradients = self._ready[1]
        else:
            gradients = self._run_both(request)[len(self._outputs) :]
        for port, gradient in zip(route.targets, gradients):
            if port.gradient in self._computed:  # a kept variable, and the whole of its gradient
                write_array(port.variable.grad, gradient)
            else:
                backward_pass.add(port, gradient)

    def _check_inputs_are_unchanged(self) -> None:
        for port, copy in self._inputs.items():
            if port.memory not in self._graph.state and copy.is_stale():
                warnings.warn(
                    "A parameter or an input changed between forward and backward. These gradients "
                    "are those of the forward pass as it ran; nnabla would mix its old activations "
                    "with the new values. Call forward again after the change.",
                    stacklevel=1,
                )
                return

    def _route(self, keys: Sequence[GradientKey]) -> _Route:
        signature = (self._recording.watch.flags, *keys)
        if signature not in self._routes:
            self._routes[signature] = self._new_route(keys)
        return self._routes[signature]

    def _new_route(self, keys: Sequence[GradientKey]) -> _Route:
        """The backward pass from the gradients that `keys` name."""
        numbers: dict[GradientKey, int] = defaultdict(itertools.count().__next__)
        flows = {}
        wanted = {}
        for operation, targets in reached_by_gradient(self._operations, keys):
            flows[self._positions[operation]] = Flow(
                outputs=tuple(numbers[port.gradient] for port in operation.outputs),
                inputs=tuple(None if p is None else numbers[p.gradient] for p in targets),
            )
            for port in filter(None, targets):
                key = port.gradient
                if key not in self._computed or key in self._graph.kept_gradients:
                    wanted[numbers[key]] = port
        given = {numbers[key]: self._computed[key].shape for key in keys}
        backward = Backward(given, flows, tuple(wanted))
        return _Route(backward, list(wanted.values()), Packing(given.values()))

    def _run_both(self, request: _Request) -> list[np.ndarray]:
        route = request.route
        if route.executable is None:
            route.executable = _compile(self._segment, route.backward)
        return route.executable(self._blocks, request.blocks)


def _index_outputs(operation: Operation) -> tuple[Port, ...]:
    """The outputs that are integers in nnabla. Scripts index NumPy arrays with them."""
    if operation.name not in _GIVE_INDICES:
        return ()
    return operation.outputs if operation.args.get("only_index") else operation.outputs[1:]


def _compile(segment: Segment, backward: Backward | None) -> Executable:
    """A script that builds the same graph again gets the same executable."""
    key = (fingerprint([segment, backward]), *USER_RULES.items())
    if key not in _executables:
        if len(_executables) == _EXECUTABLES_KEPT:
            del _executables[next(iter(_executables))]
        _executables[key] = Executable(segment, backward)
    return _executables[key]
