"""From steps to a runner: capture them, create the state that they need, and compile."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import nnabla as nn
import numpy as np

from nnabla_core.engine.backend import Runner
from nnabla_core.engine.capture import RecordedStep
from nnabla_core.engine.program import Program, Update, slot_name
from nnabla_core.engine.recorder import Operation
from nnabla_core.engine.state import State
from nnabla_core.engine.update_graph import initial_slots
from nnabla_core.engine.variables import Copy
from nnabla_core.errors import GraphError
from nnabla_core.graph.step import Step
from nnabla_core.io.progress import warn
from nnabla_core.optimizers import Solver

_FIRST_LOSS_SCALE = 2.0**10


class Health(NamedTuple):
    """How often a training step ran, and how often it was skipped as not finite."""

    runs: int
    skipped: int
    skipped_in_a_row: int


class Compiler:
    """Compiles one engine's steps, and checks them against the steps that came before."""

    def __init__(self, state: State, precision: str, sampling_precision: str) -> None:
        self.state = state
        self.training: dict[str, Program] = {}
        """The steps that have a loss, by name."""
        self.expects_scopes = True
        """Whether all state should be in scopes. If not, every leaf with contents is state."""
        self._precision = precision
        self._sampling_precision = sampling_precision
        self._solvers: dict[str, Solver] = {}
        self._drawing: dict[str, list[weakref.ref[Step]]] = {}
        self._computed: dict[nn.Variable, Operation] = {}
        self._constants: set[nn.Variable] = set()

    def compile(
        self, recorded: Sequence[RecordedStep], repeat: int
    ) -> tuple[Runner, list[Program]]:
        """(the function that runs the steps, their programs)."""
        steps = [each.step for each in recorded]
        programs = [self._program(each) for each in recorded]
        for step, program in zip(steps, programs):
            self._add_training_state(step, program)
        runner = self.state.backend.compile(steps, programs, repeat)
        return self.state.connected(runner, programs), programs

    def reset_solvers(self) -> None:
        """Give each solver the state that it had before its first update."""
        updates = {p.update.scope: p.update for p in self.training.values() if p.update}
        for update in updates.values():
            for name, first in self._first_state(update):
                self.state.write(name, first)

    def _program(self, recorded: RecordedStep) -> Program:
        state = self.state
        if not self.expects_scopes:
            for variable in recorded.constants(state.names).values():
                state.adopt_unscoped(variable)
        self._adopt_changing_constants(recorded)
        precision = self._precision if recorded.step.solver else self._sampling_precision
        program = recorded.program(state.names, precision)
        if state.backend.copies_variables:
            self._check_no_result_is_taken_for_a_constant(recorded)
        elif self.expects_scopes:
            _warn_of_own_seeds(program)
        return self._with_own_stream(recorded.step, program)

    def _adopt_changing_constants(self, recorded: RecordedStep) -> None:
        writers = {number: node for node in recorded.nodes for number in node.overwritten()}
        for number, variable in recorded.constants(self.state.names).items():
            if number in writers:
                self.state.adopt_unscoped(variable)
                warn(
                    f"Step '{recorded.step.name}': {writers[number]} changes a variable of shape "
                    f"{variable.shape} that is in no scope, so no checkpoint will hold it. Make it "
                    "with scope.buffer."
                )

    def _check_no_result_is_taken_for_a_constant(self, recorded: RecordedStep) -> None:
        for operation in recorded.recording.operations:
            self._computed.update((port.variable, operation) for port in operation.outputs)
        constants = {*self._constants, *recorded.constants(self.state.names).values()}
        # A constant that has a parent by now was rewired.
        twins = [v for v in constants if v in self._computed and v.parent is None]
        if twins:
            raise recorded.error(
                f"one step computes {self._computed[twins[0]]}, and another reads an unlinked "
                "copy of it, which XLA would not keep up to date. Assign it to a scope.buffer and "
                "read that, or use detach(h) to compute it again"
            )
        self._constants = constants

    def _with_own_stream(self, step: Step, program: Program) -> Program:
        """Steps of one name get different random numbers, in the order of their compiling."""
        if not program.draws():
            return program
        earlier = self._drawing.setdefault(step.name, [])
        if not any(reference() is step for reference in earlier):
            earlier.append(weakref.ref(step))
        position = [reference() is step for reference in earlier].index(True)
        if position == 0:
            return program
        stream = f"{step.name} #{position + 1}"
        update = program.update
        if update is not None:
            inner = tuple(replace(p, stream=f"{stream}/optimizer") for p in update.programs)
            update = replace(update, programs=inner)
        return replace(program, stream=stream, update=update)

    def _add_training_state(self, step: Step, program: Program) -> None:
        update = program.update
        if update is None or step.solver is None:
            return
        if self._solvers.setdefault(update.scope, step.solver) is not step.solver:
            raise GraphError(f"{step.solver.scope} has two solvers. Let its steps share one.")
        self.training[step.name] = program
        self.state.create(program.health, np.zeros(len(Health._fields), np.int32))
        if program.loss_scale:
            self.state.create(program.loss_scale, np.array([_FIRST_LOSS_SCALE, 0], np.float32))
        for name, first in self._first_state(update):
            self.state.create(name, first)

    def _first_state(self, update: Update) -> Iterator[tuple[str, np.ndarray]]:
        """The update counts and the optimiser's state, as they are before any update."""
        yield update.counts, np.zeros(len(update.parameters), np.int32)
        solver = self._solvers[update.scope]
        for parameter in update.parameters:
            for slot, first in initial_slots(solver, self.state.shapes[parameter]).items():
                yield slot_name(slot, parameter), first


def _warn_of_own_seeds(program: Program) -> None:
    seeded = [node for node in program.nodes if "seed" in node.args]
    if seeded:
        warn(
            f"Step '{program.name}': {seeded[0]} has its own seed, so on the nnabla engine it "
            "starts again when a run resumes. Remove it: the engine seeds every draw."
        )


class Recompiling:
    """Runs steps, and compiles them again if the user has changed what was recorded.

    That is the wiring, a `need_grad`, or the contents of a constant, which is state from then on.
    """

    def __init__(self, compiler: Compiler, steps: Sequence[Step], repeat: int) -> None:
        self.programs: list[Program] = []
        self._compiler = compiler
        self._state = compiler.state
        self._steps = steps
        self._repeat = repeat
        self._compile()

    def __call__(self, first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray) -> Any:
        with self._state.lock:
            if self._state.follows_variables and self._is_out_of_date():
                self._compile()
            return self._runner(first, inputs, rates)

    def _compile(self) -> None:
        recorded = [RecordedStep(step) for step in self._steps]
        self._runner, self.programs[:] = self._compiler.compile(recorded, self._repeat)
        self._recorded = recorded
        constants = [v for each in recorded for v in each.constants(self._state.names).values()]
        self._constants = list(map(Copy, constants)) if self._state.follows_variables else []

    def _is_out_of_date(self) -> bool:
        changed = [copy.variable for copy in self._constants if copy.is_stale()]
        for variable in changed:
            self._state.adopt_unscoped(variable)
        watches = [(each.recording.watch, each.step.loss is not None) for each in self._recorded]
        return bool(changed) or any(
            watch.was_rewired() or (trains and watch.flags_changed()) for watch, trains in watches
        )
