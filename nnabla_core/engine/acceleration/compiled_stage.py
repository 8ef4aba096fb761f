"""Consecutive functions that XLA runs as one program, between nnabla's arrays.

XLA is fastest with the forward and the backward pass in one program: nothing between them is
written out. nnabla asks for them in two calls. So a stage whose latest backward passes all began
with the same gradients, as a loss's do, expects those again and computes both in `forward`.
Any other backward pass computes both anew, from a copy of what the forward pass read.
"""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import nnabla as nn
import numpy as np

from nnabla_core.engine.acceleration import arrays
from nnabla_core.engine.acceleration.describing import Description
from nnabla_core.engine.acceleration.gradients import BackwardPass
from nnabla_core.engine.acceleration.graph import GradientKey, Operation, Port
from nnabla_core.engine.acceleration.placement import description
from nnabla_core.engine.acceleration.watch import Watch
from nnabla_core.engine.packing import Packing
from nnabla_core.engine.segment import Backward, Segment
from nnabla_core.engine.user_rules import USER_RULES
from nnabla_core.engine.xla.segments import Executable
from nnabla_core.errors import GraphError

_GIVE_INDICES = ("Max", "Min", "Sort", "TopKData")
_EXECUTABLES_KEPT = 32
_executables: dict[object, Executable] = {}


@dataclass(eq=False)
class _Route:
    """The backward pass from some outputs, while `need_grad` is as it was."""

    backward: Backward
    targets: list[tuple[GradientKey, nn.Variable]]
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
        """Whether it asks for the same."""
        return route is self.route and all(map(np.array_equal, gradients, self._gradients))


class CompiledStage:
    """Functions that XLA runs together."""

    def __init__(self, operations: Sequence[Operation], needed: set[int], watch: Watch) -> None:
        """`needed` is the memory that other stages, or the script, read."""
        self._watch = watch
        self._description = Description(operations, needed)
        self._inputs = [(port, port.fetch()) for port in self._description.inputs]
        self._outputs = [
            (port.fetch(), _output_type(operation, port))
            for operation, port in self._description.outputs
        ]
        self._computed = {port.gradient: port for each in operations for port in each.outputs}
        watch.note_written(port.memory for _, port in self._description.outputs)

        packing = Packing(self._description.segment.inputs.values())
        self._blocks = packing.new_blocks()
        self._copies = packing.unpack(self._blocks)
        self._forward_alone: Executable | None = None
        self._routes: dict[object, _Route] = {}
        self._given: dict[GradientKey, nn.Variable] = {}
        self._history: deque[_Request | None] = deque([None, None], maxlen=2)
        """The request that followed each of the last two forward passes."""
        self._ready: tuple[_Request, list[np.ndarray]] | None = None

    def expect_loss(self, loss: nn.Variable) -> None:
        """If this stage computes `loss`, assume that `loss.backward()` follows its first pass."""
        key = (hash(loss), True)
        if key in self._computed:
            route = self._route([key])
            if route.targets:
                request = _Request(route, [np.ones(loss.shape, np.float32)])
                self._history.extend([request, request])

    def forward(self) -> None:
        """Compute the outputs, and the gradients that are expected."""
        self._copy_inputs()
        earlier, latest = self._history
        if latest is not None and latest is earlier:
            results = self._run_both(latest)
            self._ready = (latest, results[len(self._outputs) :])
        else:
            if self._forward_alone is None:
                self._forward_alone = _compile(self._description.segment, None)
            results = self._forward_alone(self._blocks)
            self._ready = None
        self._history.append(None)
        for (variable, dtype), result in zip(self._outputs, results):
            arrays.write(variable.data, result, dtype)

    def backward(self, backward_pass: BackwardPass) -> None:
        """Add to the gradients of the inputs, from those that have reached the outputs."""
        keys = sorted(self._computed.keys() & backward_pass.reached)
        route = self._route(keys)
        if not route.targets:
            return
        self._check_inputs_are_unchanged()
        given = [arrays.read(self._given[key].grad) for key in keys]
        request = self._history[0]
        if request is None or not request.matches(route, given):
            request = _Request(route, given)
        self._history[1] = request
        if self._ready is not None and self._ready[0] is request:
            gradients = self._ready[1]
        else:
            gradients = self._run_both(request)[len(self._outputs) :]
        for (key, variable), gradient in zip(route.targets, gradients):
            if key in self._computed:  # a watched variable, and the whole of its gradient
                arrays.write(variable.grad, gradient)
            else:
                backward_pass.add(key, variable, gradient)

    def _copy_inputs(self) -> None:
        for (port, variable), copy in zip(self._inputs, self._copies):
            data = variable.data
            if data.shape != port.shape:
                raise GraphError(
                    f"A variable had the shape {port.shape} when its graph was accelerated, and "
                    f"now has {data.shape}. Build and accelerate a graph for each shape."
                )
            copy[...] = arrays.read(data)

    def _check_inputs_are_unchanged(self) -> None:
        for (port, variable), copy in zip(self._inputs, self._copies):
            if port.memory not in self._watch.state and not arrays.holds(variable.data, copy):
                warnings.warn(
                    "A parameter or an input changed between forward and backward. These gradients "
                    "are those of the forward pass as it ran; nnabla would mix its old activations "
                    "with the new values. Call forward again after the change.",
                    stacklevel=1,
                )
                return

    def _route(self, keys: Sequence[GradientKey]) -> _Route:
        signature = (self._watch.flags, *keys)
        if signature not in self._routes:
            given = [self._computed[key] for key in keys]
            self._given.update({port.gradient: port.fetch() for port in given})
            backward, targets = self._description.backward(given, self._watch.gradients)
            variables = [(port.gradient, port.fetch()) for port in targets]
            self._routes[signature] = _Route(backward, variables, Packing(backward.given.values()))
        return self._routes[signature]

    def _run_both(self, request: _Request) -> list[np.ndarray]:
        route = request.route
        if route.executable is None:
            route.executable = _compile(self._description.segment, route.backward)
        return route.executable(self._blocks, request.blocks)


def _output_type(operation: Operation, port: Port) -> type:
    """Indices are integers in nnabla, and scripts index NumPy arrays with them."""
    is_later_output = port in operation.outputs[1:]
    is_index = is_later_output or operation.args.get("only_index", False)
    return np.uint64 if operation.name in _GIVE_INDICES and is_index else np.float32


def _compile(segment: Segment, backward: Backward | None) -> Executable:
    """A script that builds the same graph again gets the same executable."""
    key = (description([segment, backward]), *USER_RULES.items())
    if key not in _executables:
        if len(_executables) == _EXECUTABLES_KEPT:
            del _executables[next(iter(_executables))]
        _executables[key] = Executable(segment, backward)
    return _executables[key]
