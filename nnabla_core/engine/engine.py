"""The engine: it compiles steps into callables and owns all their state."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, NamedTuple
from weakref import WeakSet

import nnabla as nn
import numpy as np

from nnabla_core.engine.backend import Backend
from nnabla_core.engine.capture import capture
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.compiled import Compiled
from nnabla_core.engine.program import Program, Shape
from nnabla_core.engine.saved import Call, save_program
from nnabla_core.engine.selection import select_backend
from nnabla_core.errors import GraphError, UserError
from nnabla_core.graph.scope import Scope
from nnabla_core.graph.solvers import Solver
from nnabla_core.graph.step import Step
from nnabla_core.seeds import derived_seed

_FIRST_LOSS_SCALE = 2.0**10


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

    def __init__(
        self,
        engine: str = "auto",
        device: str = "auto",
        seed: int = 0,
        precision: str = "float32",
        cluster: Cluster = ALONE,
    ) -> None:
        """`precision` is that of the convolutions in steps with a loss. State is always float32."""
        self._backend: Backend = select_backend(engine, device, seed, precision, cluster)
        self.precision, self.cluster, self._seed = precision, cluster, seed
        self._compiled: WeakSet[Compiled] = WeakSet()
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

    @property
    def description(self) -> str:
        processes, devices = self.cluster.processes, self.cluster.devices
        notes = [
            f"{self.name} on {self.device}",
            *[f"{processes} processes"] * (processes > 1),
            *[f"{devices} devices for each process"] * (devices > 1),
            *[self.precision] * (self.precision != "float32"),
        ]
        return ", ".join(notes)

    def another(self) -> Engine:
        """An empty engine of this kind on one device, for state that belongs in no checkpoint."""
        return Engine(self.name, self.device)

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
        programs = [capture(step, self._names, self.precision) for step in steps]
        for step, program in zip(steps, programs):
            self._add_training_state(step, program)
        runner = self._backend.compile(steps, programs, repeat or 1)
        schedules = [step.solver.rate_at if step.solver else None for step in steps]
        self._compiled.add(compiled := Compiled(programs, schedules, repeat, runner))
        return compiled

    @contextmanager
    def saving_program(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Save the present state and the calls made inside, for a `SavedProgram` to repeat."""
        state, calls = self.read(), []

        def note(compiled: Compiled, iteration: int, inputs: Mapping[str, Any]) -> None:
            arrays = {name: np.array(value, np.float32) for name, value in inputs.items()}
            calls.append(Call(compiled, iteration, arrays))

        for compiled in self._compiled:
            compiled.listener = note
        try:
            yield
        finally:
            for compiled in self._compiled:
                compiled.listener = None
        save_program(Path(path), calls, state, self._seed)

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

    def loss_scales(self) -> dict[str, float]:
        """In float16, for each step with a loss, by name."""
        scales = {name: p.loss_scale for name, p in self._training.items() if p.loss_scale}
        return {name: float(self._backend.read(state)[0]) for name, state in scales.items()}

    def gather(self, numbers: list[int]) -> Callable[[], np.ndarray]:
        """Every process sends 32-bit numbers. The result waits for a row from each device."""
        return self._backend.gather(numbers)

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
        self._create(program.health, np.zeros(len(Health._fields), np.int32))
        self._create(update.counts, np.zeros(len(update.parameters), np.int32))
        if program.loss_scale:
            self._create(program.loss_scale, np.array([_FIRST_LOSS_SCALE, 0], np.float32))
        for parameter in update.parameters:
            for name in update.slots(parameter).values():
                self._create(name, np.zeros(self._shapes[parameter], np.float32))

    def _create(self, name: str, first: np.ndarray) -> None:
        if name not in self._shapes:
            self._shapes[name] = first.shape
            self._backend.write(name, first)
        elif self._shapes[name] != first.shape:
            raise GraphError(f"'{name}' changed: build all of a solver's networks, then compile.")


def _prefix(scope: Scope | None) -> str:
    return "" if scope is None else f"{scope.name}/"
