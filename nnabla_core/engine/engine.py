"""The engine: it compiles steps into callables and owns all their state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import nnabla as nn
import numpy as np

from nnabla_core.engine.backend import Backend, Runner
from nnabla_core.engine.capture import capture
from nnabla_core.engine.program import Program, Shape
from nnabla_core.engine.selection import select_backend
from nnabla_core.errors import GraphError, UserError
from nnabla_core.graph.scope import Scope
from nnabla_core.graph.solvers import Solver
from nnabla_core.graph.step import Step
from nnabla_core.seeds import derived_seed


class Health(NamedTuple):
    """How often a training step ran, and how often it was skipped as not finite."""

    runs: int
    skipped: int
    skipped_in_a_row: int


class Engine:
    """Runs steps on nnabla itself or on XLA.

    Create it before building any graph: it chooses the device and seeds the initializers.
    Once a step is compiled the engine has the numbers, so use `read` and `write`, not `.d`.
    """

    def __init__(self, engine: str = "auto", device: str = "auto", seed: int = 0) -> None:
        self._backend: Backend = select_backend(engine, device, seed)
        self._scopes: list[Scope] = []
        self._names: dict[nn.Variable, str] = {}
        self._shapes: dict[str, Shape] = {}
        self._solvers: dict[str, Solver] = {}
        self._training: dict[str, Program] = {}
        nn.seed(derived_seed(seed, "initializers"))

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def device(self) -> str:
        return self._backend.device

    def add(self, scope: Scope) -> Scope:
        """Make a scope's variables, present and future, part of this engine's state."""
        for taken in ("solver", "health", *(known.name for known in self._scopes)):
            if scope.name.split("/")[0] == taken.split("/")[0]:
                raise GraphError(f"The scope name '{scope.name}' is taken in this engine.")
        self._scopes.append(scope)
        return scope

    def scope(self, name: str) -> Scope:
        """A new, empty scope in this engine."""
        return self.add(Scope(name))

    def compile(self, *steps: Step, repeat: int | None = None) -> Compiled:
        """One callable that runs the steps in order.

        With `repeat`, a call runs that many iterations, and each input has one more axis.
        """
        self._adopt_variables()
        programs = [capture(step, self._names) for step in steps]
        shapes = _input_shapes(programs)
        for step, program in zip(steps, programs):
            self._add_training_state(step, program)
        runner = self._backend.compile(steps, programs, repeat or 1)
        return Compiled(steps, shapes, repeat, runner)

    def shapes(self, scope: Scope | None = None) -> dict[str, Shape]:
        """The state of one scope by local name, or all state by full name."""
        self._adopt_variables()
        prefix = _prefix(scope)
        return {n[len(prefix) :]: s for n, s in self._shapes.items() if n.startswith(prefix)}

    def read(self, scope: Scope | None = None) -> dict[str, np.ndarray]:
        """A copy of the state that `shapes` lists."""
        return {name: self._backend.read(_prefix(scope) + name) for name in self.shapes(scope)}

    def write(self, values: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Replace all the state that `shapes` lists. After an error, nothing has changed."""
        shapes = self.shapes(scope)
        for name in sorted(shapes.keys() | values.keys()):
            given = np.shape(values[name]) if name in values else "missing"
            if given != shapes.get(name):
                raise UserError(
                    f"The weights do not fit the model: '{_prefix(scope)}{name}' is {given} "
                    f"in the weights and {shapes.get(name, 'missing')} in the model."
                )
        for name, value in values.items():
            full = _prefix(scope) + name
            is_count = full.startswith(("health/", "solver/counts/"))
            self._backend.write(full, np.asarray(value, np.int32 if is_count else np.float32))

    def scopes(self) -> list[Scope]:
        return list(self._scopes)

    def health(self) -> dict[str, Health]:
        """For each step with a loss, by name."""
        read = self._backend.read
        return {name: Health(*read(p.health).tolist()) for name, p in self._training.items()}

    def wait(self) -> None:
        """Calls may return before their work is done. This returns after it."""
        self._backend.wait()

    def _adopt_variables(self) -> None:
        for scope in self._scopes:
            for local, variable in scope.variables().items():
                name = f"{scope.name}/{local}"
                if name not in self._shapes:
                    self._names[variable], self._shapes[name] = name, variable.shape
                    self._backend.adopt(name, variable)

    def _add_training_state(self, step: Step, program: Program) -> None:
        update = program.update
        if update is None or step.solver is None:
            return
        if self._solvers.setdefault(update.scope, step.solver) is not step.solver:
            raise GraphError(f"{step.solver.scope} has two solvers. Let its steps share one.")
        self._training[step.name] = program
        self._create(program.health, (len(Health._fields),), np.int32)
        self._create(update.counts, (len(update.parameters),), np.int32)
        for parameter in update.parameters:
            for name in update.slots(parameter).values():
                self._create(name, self._shapes[parameter], np.float32)

    def _create(self, name: str, shape: Shape, dtype: type) -> None:
        if name not in self._shapes:
            self._shapes[name] = shape
            self._backend.write(name, np.zeros(shape, dtype))
        elif self._shapes[name] != shape:
            raise GraphError(f"'{name}' changed: build all of a solver's networks, then compile.")


class Compiled:
    """`compiled(iteration, **inputs)` gives the outputs of the steps that ran, by name.

    They may still be on the device: `float` or `np.asarray` fetches one.
    Random draws depend only on the engine's seed, the iteration and the step's name.
    """

    def __init__(
        self, steps: Sequence[Step], shapes: dict[str, Shape], repeat: int | None, runner: Runner
    ) -> None:
        self.shapes = shapes
        self._steps, self._runner, self._count = steps, runner, repeat or 1
        self._leading = () if repeat is None else (repeat,)

    def __call__(self, iteration: int = 0, /, **inputs: Any) -> dict[str, Any]:
        if inputs.keys() != self.shapes.keys():
            raise UserError(f"Expected the inputs {sorted(self.shapes)}, got {sorted(inputs)}.")
        iterations = range(iteration, iteration + self._count)
        due = [any(i % step.every == 0 for i in iterations) for step in self._steps]
        if not any(due):
            return {}
        arrays = {name: self._checked(name, value) for name, value in inputs.items()}
        rates = [[s.solver.rate_at(i) if s.solver else 0 for s in self._steps] for i in iterations]
        results = self._runner(iteration, arrays, np.array(rates, np.float32))
        return {n: v for ran, result in zip(due, results) if ran for n, v in result.items()}

    def _checked(self, name: str, value: Any) -> np.ndarray:
        # A copy, because the call may still be running when the caller reuses its array.
        array, shape = np.array(value, np.float32), self.shapes[name]
        if array.shape != self._leading + shape:
            raise UserError(
                f"Input '{name}' has shape {array.shape}; the graph needs {self._leading + shape}."
            )
        return array.reshape(self._count, *shape)


def _prefix(scope: Scope | None) -> str:
    return "" if scope is None else f"{scope.name}/"


def _input_shapes(programs: Iterable[Program]) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for program in programs:
        for name, shape in program.input_shapes.items():
            if shapes.setdefault(name, shape) != shape:
                raise GraphError(
                    f"Input '{name}' is {shapes[name]} in one step, {shape} in another."
                )
    return shapes
