"""Run an accelerated graph's first steps on nnabla too, to tell rounding from a fault.

Each compiled stage is repeated from the very inputs and draws that XLA had, so differences do not
add up from step to step. A difference is the norm of the error over the norm of nnabla's array.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import nnabla as nn
import numpy as np

from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.stages import CompiledStage, NativeStage, Route, compiled
from nnabla_core.engine.acceleration.transfers import BackwardPass
from nnabla_core.engine.recorder import GradientKey, Port, reached_by_gradient
from nnabla_core.engine.variables import read_array, write_array
from nnabla_core.graph.functions import users_line, warn_user
from nnabla_core.io.progress import complain

STEPS = 3
# For values, and for gradients, which jump where rounding moves a number across a ReLU's kink.
_ROUNDING = {"float32": (1e-3, 1e-2), "mixed": (5e-2, 2e-1)}
# An array that should be zero is all rounding. So its numbers count as no smaller than this share
# of the typical number in the largest array.
_FLOORS = (1e-5, 1e-3)
# The gradient of a bias before a norm is a long sum that cancels. A vector that is mostly error,
# but below this share of the largest array, is taken for one, and is measured against that array.
_CANCELLED = 1e-2

Arrays = Mapping[Port, np.ndarray]


class Check:
    """Compares the first `STEPS` steps, and prints what it finds."""

    def __init__(self) -> None:
        self.largest: float | None = None
        self.has_failed = False
        self._step = 0
        self._is_over = False

    def begin_step(self, graph: AcceleratedGraph) -> None:
        """Count a forward pass."""
        self._step += 1
        self._is_over |= self._step > STEPS or self.has_failed
        if self._step > 1:
            return
        if any(operation.args.get("channel_last") for operation in graph.operations):
            complain(
                f"check: {users_line()}: nnabla cannot run channel_last on a CPU. Not checked."
            )
            self._is_over = True
        for note in graph.notes_on_carried_state():
            complain(f"check: {note}")

    def forward(self, stage: CompiledStage) -> None:
        """Compare the values that the stage has just computed."""
        if self._is_over or not stage.outputs:
            return
        ours = {port: read_array(port.variable.data) for port in stage.outputs}
        limit = _ROUNDING[stage.segment.precision][0]
        with stage.on_nnabla():
            stage.graph.untouched.clear()
            theirs = {port: read_array(port.variable.data) for port in stage.outputs}
            differences = _differences(ours, theirs, _FLOORS[0])
            if self._report("values", stage, differences) > limit:
                self._fail("values", *_first_wrong_value(stage, differences, limit))

    def backward(self, stage: CompiledStage, backward_pass: BackwardPass) -> None:
        """Compare the gradients that the stage is about to compute."""
        keys = sorted(stage.computed.keys() & backward_pass.reached)
        if self._is_over or self.has_failed or not stage.route(keys).targets:
            return
        given = {key: read_array(stage.computed[key].variable.grad) for key in keys}
        limit = _ROUNDING[stage.segment.precision][1]
        with stage.on_nnabla() as functions, _gradients_on_nnabla(stage, functions, given):
            differences = _gradient_differences(stage, stage.route(keys), given)
            if self._report("gradients", stage, differences) > limit:
                self._fail("gradients", *_first_wrong_gradient(stage, given, differences, limit))

    def _report(self, what: str, stage: CompiledStage, differences: Mapping[Port, float]) -> float:
        worst = max(differences, key=differences.__getitem__)
        self.largest = max(self.largest or 0, differences[worst])
        complain(
            f"check: {users_line()}, step {self._step}: {what} differ from nnabla's by at most "
            f"{differences[worst]:.1e}, in {_name(worst, stage)}."
        )
        return differences[worst]

    def _fail(self, what: str, function: str, difference: float) -> None:
        self.has_failed = True
        warn_user(
            f"The {what} of XLA and nnabla first part at {function}, by {difference:.1e}. That is "
            "more than rounding usually gives. Either the function amplifies rounding there, as a "
            "comparison or a difference of close numbers can, or one engine is wrong: compare it "
            "with float64 NumPy, and run this graph on plain nnabla until you know."
        )


def _first_wrong_value(
    stage: CompiledStage, outputs: Mapping[Port, float], limit: float
) -> tuple[str, float]:
    """Compile the stage again with all its values written out."""
    ports = list(stage.computed.values())
    segment = replace(stage.segment, outputs=tuple(map(stage.numbering.number, ports)))
    ours = dict(zip(ports, map(np.asarray, compiled(segment, None)(stage.transfer.arguments))))
    theirs = {port: read_array(port.variable.data) for port in ports}
    differences = {**_differences(ours, theirs, _FLOORS[0]), **outputs}
    for operation in stage.operations:
        worst = max(differences.get(p, 0) for p in (*operation.outputs, *operation.overwritten))
        if worst > limit:
            return str(operation), worst
    worst_port = max(outputs, key=outputs.__getitem__)
    return _name(worst_port, stage), outputs[worst_port]


def _first_wrong_gradient(
    stage: CompiledStage,
    given: Mapping[GradientKey, np.ndarray],
    kept: Mapping[Port, float],
    limit: float,
) -> tuple[str, float]:
    """Of the gradients that differ, the one that is complete first, by those that add to it."""
    everything = _gradient_differences(stage, stage.new_route(list(given), stage.computed), given)
    differences = {port.gradient: value for port, value in {**everything, **kept}.items()}
    adding: dict[GradientKey, list[str]] = {}
    for operation, targets in reached_by_gradient(stage.operations, given):
        for port in filter(None, targets):
            adding[port.gradient] = [*adding.pop(port.gradient, []), str(operation)]
    key = next(key for key in adding if differences[key] > limit)
    return " or ".join(list(dict.fromkeys(adding[key]))[:3]), differences[key]


@contextmanager
def _gradients_on_nnabla(
    stage: CompiledStage, functions: Sequence[NativeStage], given: Mapping[GradientKey, np.ndarray]
) -> Iterator[None]:
    """Inside, the variables hold nnabla's gradients of this stage alone."""
    ports = [port for each in stage.operations for port in (*each.inputs, *each.outputs)]
    arrays = {port.variable.grad for port in ports if port.variable.need_grad}
    arrays.update(stage.computed[key].variable.grad for key in given)
    saved = {a: read_array(a) for a in arrays if a.modification_count and not a.zeroing}
    try:
        for array in arrays:
            write_array(array, np.zeros((), np.float32))  # in place, since a script may view it
        backward_pass = BackwardPass()
        for key, gradient in given.items():
            backward_pass.add(stage.computed[key], gradient)
        for function in reversed(functions):
            function.backward(backward_pass)
        yield
    finally:
        for array in arrays:
            if array in saved:
                write_array(array, saved[array])
            else:
                array.zero()


def _gradient_differences(
    stage: CompiledStage, route: Route, given: Mapping[GradientKey, np.ndarray]
) -> dict[Port, float]:
    blocks = route.packing.pack(list(given.values()), np)
    results = compiled(stage.segment, route.backward)(stage.transfer.arguments, blocks)
    ours = dict(zip(route.targets, map(np.asarray, results[len(stage.outputs) :])))
    theirs = {port: read_array(port.variable.grad) for port in route.targets}
    return _differences(ours, theirs, _FLOORS[1])


def _differences(ours: Arrays, theirs: Arrays, floor: float) -> dict[Port, float]:
    sizes = {port: _typical(array[np.isfinite(array)]) for port, array in theirs.items()}
    largest = max(*sizes.values(), 1e-30)
    differences = {}
    for port, array in theirs.items():
        unequal = (ours[port] != array) & ~(np.isnan(ours[port]) & np.isnan(array))
        error = _typical(np.subtract(ours[port], array, where=unequal, out=np.zeros_like(array)))
        is_vector = array.size in array.shape
        has_cancelled = is_vector and sizes[port] / 2 < error < _CANCELLED * largest
        size = largest if has_cancelled else max(sizes[port], floor * largest)
        differences[port] = np.inf if np.isnan(error) else error / size
    return differences


def _typical(array: np.ndarray) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).mean())) if array.size else 0.0


def _name(port: Port, stage: CompiledStage) -> str:
    with nn.parameter_scope("", nn.parameter.root_scope):
        names = {hash(v): name for name, v in nn.get_parameters(grad_only=False).items()}
    if port.identity in names:
        return str(names[port.identity])
    for operation in stage.operations:
        if port in operation.outputs:
            return f"the output of {operation}"
    return f"an input of {next(each for each in stage.operations if port in each.inputs)}"
