"""The callable that an engine makes from steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Callable

import numpy as np

from nnabla_core.engine.backend import Runner
from nnabla_core.engine.program import Program, Shape
from nnabla_core.errors import GraphError, UserError

RateSchedule = Callable[[int], float]


class Compiled:
    """Steps that are ready to run.

    `compiled(iteration, **inputs)` gives the outputs of the steps that ran, by name.
    They may still be on the device: `float` or `np.asarray` fetches one.
    Random draws depend only on the engine's seed, the iteration and the step's name.
    """

    def __init__(
        self,
        programs: Sequence[Program],
        schedules: Sequence[RateSchedule | None],
        repeat: int | None,
        runner: Runner,
    ) -> None:
        self.programs = programs
        self.repeat = repeat
        self.shapes = input_shapes(programs)
        self.listener: Callable[[Compiled, int, dict[str, Any]], None] | None = None
        self._schedules = schedules
        self._runner = runner
        self._intervals = [program.every for program in programs]
        self._count = repeat or 1
        self._leading = () if repeat is None else (repeat,)

    def __call__(self, iteration: int = 0, /, **inputs: Any) -> dict[str, Any]:
        if inputs.keys() != self.shapes.keys():
            raise UserError(f"Expected the inputs {sorted(self.shapes)}, got {sorted(inputs)}.")
        if self.listener is not None:
            self.listener(self, iteration, inputs)
        # A step is due if the next multiple of its interval is among this call's iterations.
        due = [-iteration % every < self._count for every in self._intervals]
        if not any(due):
            return {}
        arrays = {name: self._checked(name, value) for name, value in inputs.items()}
        rates = [self.rates(i) for i in range(iteration, iteration + self._count)]
        results = self._runner(iteration, arrays, np.array(rates, np.float32))
        outputs: dict[str, Any] = {}
        for result in itertools.compress(results, due):
            outputs.update(result)
        return outputs

    def rates(self, iteration: int) -> list[float]:
        """Each step's learning rate."""
        return [schedule(iteration) if schedule else 0.0 for schedule in self._schedules]

    def _checked(self, name: str, value: Any) -> np.ndarray:
        # A copy, because the call may still be running when the caller reuses its array.
        array = np.array(value, np.float32)
        shape = self.shapes[name]
        if array.shape != self._leading + shape:
            raise UserError(
                f"Input '{name}' has shape {array.shape}; the graph needs {self._leading + shape}."
                + (self._remedy_for_no_shape(name) if shape == () else "")
            )
        return array if self._leading else array[None]

    def _remedy_for_no_shape(self, name: str) -> str:
        readers = [
            node
            for program in self.programs
            for node in program.nodes
            if program.inputs.get(name) in node.inputs
        ]
        use = f", as {readers[0]} reads it" if readers else ""
        return (
            f" An nn.Variable() without a shape is a scalar{use}. For an array, build the graph "
            "on nn.Variable(shape)."
        )


def input_shapes(programs: Iterable[Program]) -> dict[str, Shape]:
    """The shape of each input of these programs, which must agree on it."""
    shapes: dict[str, Shape] = {}
    for program in programs:
        for name, shape in program.input_shapes.items():
            if shapes.setdefault(name, shape) != shape:
                raise GraphError(
                    f"Input '{name}' is {shapes[name]} in one step, {shape} in another."
                )
    return shapes
