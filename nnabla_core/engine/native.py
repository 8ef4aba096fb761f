"""The reference backend: nnabla's own forward and backward passes, the solver, and assigns."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Callable

import nnabla as nn
import nnabla.function
import nnabla.functions as F
import numpy as np

from nnabla_core.engine.backend import Numbers, Runner
from nnabla_core.engine.program import Program, Update
from nnabla_core.engine.update_graph import UpdateGraph
from nnabla_core.engine.variables import read_array, write_array
from nnabla_core.graph.randomness import function_seed
from nnabla_core.graph.scope import assign_all
from nnabla_core.graph.seeds import derived_seed
from nnabla_core.graph.step import Step
from nnabla_core.optimizers import Solver

# nnabla's forward pass releases the GIL, and its generator and clearing flags are global.
_RUNNING = threading.RLock()


class NativeBackend:
    """Runs steps on nnabla. The scopes' own variables are the state."""

    name = "nnabla"
    copies_variables = False

    def __init__(self, device: str, context: nn.Context, seed: int) -> None:
        self.device = device
        self.seed = seed
        self.variables: dict[str, nn.Variable] = {}
        self.counters: dict[str, np.ndarray] = {}
        self._context = context

    def building(self) -> AbstractContextManager[Any]:
        """Functions built inside are for this backend's device."""
        # nn.set_default_context fails inside a context_scope, so there is none unless needed.
        if nn.get_current_context().backend[0] == self._context.backend[0]:
            return nullcontext()
        return nn.context_scope(self._context)

    def adopt(self, name: str, variable: nn.Variable) -> None:
        """Take a variable as state."""
        self.variables[name] = variable

    def read(self, name: str) -> np.ndarray:
        """A copy of one piece of state."""
        if name in self.counters:
            return self.counters[name].copy()
        return read_array(self.variables[name].data)

    def write(self, name: str, value: np.ndarray) -> None:
        """Set one piece of state, creating it if it is new."""
        if value.dtype == np.int32:
            self.counters[name] = value.copy()
        else:
            write_array(self.variables.setdefault(name, nn.Variable(value.shape)).data, value)

    def snapshot(self, names: Iterable[str]) -> Callable[[], None]:
        """Copy this state. The result puts it back."""
        values = {name: self.read(name) for name in names}

        def restore() -> None:
            for name, value in values.items():
                self.write(name, value)

        return restore

    def compile(self, steps: Sequence[Step], programs: Sequence[Program], repeat: int) -> Runner:
        """Prepare the steps' own graphs to be run."""
        with _RUNNING, self.building():
            prepared = [_NativeStep(self, step, program) for step, program in zip(steps, programs)]

        def run(
            first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray
        ) -> list[dict[str, np.ndarray]]:
            outputs: list[dict[str, np.ndarray]] = [{} for _ in steps]
            with _RUNNING, self.building():
                for offset, iteration in enumerate(range(first, first + repeat)):
                    now = {name: value[offset] for name, value in inputs.items()}
                    for index, step in enumerate(steps):
                        if iteration % step.every == 0:
                            rate = float(rates[offset, index])
                            outputs[index] = prepared[index].run(iteration, now, rate)
            return outputs

        return run

    def gather(self, numbers: Numbers) -> Callable[[], np.ndarray]:
        """The numbers as one row, since this backend runs in one process."""
        return lambda: np.array([numbers])

    def wait(self) -> None:
        """nnabla's calls have finished by the time that their outputs are read."""


class _NativeStep:
    """One step's graphs: the forward pass, the solver and the assigns."""

    def __init__(self, backend: NativeBackend, step: Step, program: Program) -> None:
        self.backend = backend
        self.step = step
        self.program = program
        has_python = not all(hasattr(nnabla.function, node.function) for node in program.nodes)
        self.may_draw = program.draws() or has_python
        # After `y[...] = v`, nnabla's backward pass would read buffers that it has cleared.
        self.may_clear = not any(node.function == "ScatterNd" for node in program.nodes)
        # Copies, so that a value which is itself state survives the update and the assigns.
        self.outputs = {name: _kept(variable) for name, variable in step.outputs.items()}
        assignments = [(old, _kept(new)) for old, new in step.assignments()]
        self.loss = None if step.loss is None else _kept(step.loss)
        roots = [*self.outputs.values(), *(new for _, new in assignments)]
        self.forward = F.sink(*(roots if self.loss is None else [self.loss, *roots]))
        self.solver = None
        if step.solver is not None and program.update is not None:
            self.solver = _NativeSolver(step.solver, program.update, backend.variables)
        self.overwritten = [backend.variables[name] for name in program.overwritten()]
        self.new_values = [*(new for _, new in assignments), *self.overwritten]
        # Unlinked, or running the assigns would repeat the forward pass and its random draws.
        unlinked = [(old, new.get_unlinked_variable()) for old, new in assignments]
        self.assigns = assign_all(unlinked) if unlinked else None

    def run(
        self, iteration: int, inputs: Mapping[str, np.ndarray], rate: float
    ) -> dict[str, np.ndarray]:
        """Run the step once, and give its outputs."""
        seeding: AbstractContextManager[Any] = nullcontext()
        if self.may_draw:
            stream = self.program.stream or self.program.name
            seeding = function_seed(derived_seed(self.backend.seed, stream, iteration))
        with seeding:
            if self.solver is None:
                outputs = self._forward(inputs)
                finite = True
            else:
                outputs, finite = self._train(self.solver, inputs, rate)
        if finite and self.assigns is not None:
            self.assigns.forward()
        return outputs

    def _train(
        self, solver: _NativeSolver, inputs: Mapping[str, np.ndarray], rate: float
    ) -> tuple[dict[str, np.ndarray], bool]:
        """(the outputs, whether the loss and its gradient were finite)."""
        assert self.program.update is not None
        before = [read_array(variable.data) for variable in self.overwritten]
        solver.zero_gradients()
        outputs, loss = self._accumulate(inputs, before)
        finite = bool(np.isfinite(loss) and np.isfinite(solver.gradient_norm()))
        health = self.backend.counters[self.program.health]
        runs, skipped, in_a_row = health
        if finite:
            solver.apply(rate, self.backend.counters[self.program.update.counts])
            health[:] = [runs + 1, skipped, 0]
        else:
            _write_all(self.overwritten, before)
            health[:] = [runs + 1, skipped + 1, in_a_row + 1]
        return outputs, finite

    def _forward(self, inputs: Mapping[str, np.ndarray], part: int = 0) -> dict[str, np.ndarray]:
        for name, variable in self.step.inputs.items():
            rows = inputs[name][part :: self.step.parts] if variable.ndim else inputs[name]
            write_array(variable.data, rows)
        has_loss = self.loss is not None
        self.forward.forward(clear_no_need_grad=has_loss, clear_buffer=not has_loss)
        return {name: read_array(variable.data) for name, variable in self.outputs.items()}

    def _accumulate(
        self, inputs: Mapping[str, np.ndarray], before: list[np.ndarray]
    ) -> tuple[dict[str, np.ndarray], float]:
        """Forward and backward on each part. Returns the mean outputs and the mean loss."""
        assert self.loss is not None
        outputs = []
        values = []
        for part in range(self.step.parts):
            _write_all(self.overwritten, before)
            outputs.append(self._forward(inputs, part))
            values.append([read_array(variable.data) for variable in (self.loss, *self.new_values)])
            self.loss.backward(1 / self.step.parts, clear_buffer=self.may_clear)
        loss, *new_values = (np.mean(each, axis=0) for each in zip(*values))
        _write_all(self.new_values, new_values)
        return {name: np.mean([o[name] for o in outputs], axis=0) for name in self.outputs}, loss


class _NativeSolver:
    """Clips the gradients, and then runs the optimiser's graph for each parameter.

    It updates the backend's own variables, so that several steps can share a solver's state.
    """

    def __init__(
        self, solver: Solver, update: Update, variables: Mapping[str, nn.Variable]
    ) -> None:
        self._update = update
        self._parameters = {name: variables[name] for name in update.trained}
        self._positions = {name: update.parameters.index(name) for name in update.trained}
        self._assigned = {
            name: {local: variables[full] for local, full in update.assigned(name).items()}
            for name in update.trained
        }
        shapes = {parameter.shape for parameter in self._parameters.values()}
        self._graphs = {shape: UpdateGraph(solver, shape) for shape in shapes}
        self._sinks = {shape: assign_all(g.assignments) for shape, g in self._graphs.items()}
        gradients = [nn.Variable(p.shape).apply(data=p.grad) for p in self._parameters.values()]
        self._squared_norm = F.sum(F.stack(*(F.sum(g**2) for g in gradients)))

    def zero_gradients(self) -> None:
        """Make ready for a backward pass."""
        for parameter in self._parameters.values():
            parameter.grad.zero()

    def gradient_norm(self) -> float:
        """The norm of all the gradients together."""
        self._squared_norm.forward(clear_buffer=True)
        return float(np.sqrt(read_array(self._squared_norm.data)))

    def apply(self, rate: float, counts: np.ndarray) -> None:
        """Update the parameters, their optimiser state and their `counts`."""
        unused = self._unused_rows() if self._update.sparse else []
        self._clip()
        for graph in self._graphs.values():
            graph.rate.data.fill(rate)
        for name, parameter in self._parameters.items():
            position = self._positions[name]
            counts[position] += 1
            graph = self._graphs[parameter.shape]
            graph.count.data.fill(counts[position])
            graph.state["gradient"].data = parameter.grad
            for local, variable in self._assigned[name].items():
                graph.state[local].data = variable.data
            self._sinks[parameter.shape].forward(clear_buffer=True)
        for variable, rows, before in unused:
            write_array(variable.data, np.where(rows, before, read_array(variable.data)))

    def _unused_rows(self) -> list[tuple[nn.Variable, np.ndarray, np.ndarray]]:
        """(a parameter or its state, the rows that no gradient reached, its contents)."""
        found = []
        for name, parameter in self._parameters.items():
            gradient = parameter.grad.get_data("r")
            rows = ~gradient.any(tuple(range(1, gradient.ndim)), keepdims=True)
            if rows.any():
                alike = [v for v in self._assigned[name].values() if v.shape == parameter.shape]
                found += [(variable, rows, read_array(variable.data)) for variable in alike]
        return found

    def _clip(self) -> None:
        gradients = [parameter.grad for parameter in self._parameters.values()]
        limit = self._update.clip_value
        if limit is not None:
            for gradient in gradients:
                F.minimum_scalar(F.maximum_scalar(gradient, -limit), limit, outputs=[gradient])
        limit = self._update.clip_norm
        if limit is not None:  # nnabla's own would clip tensor by tensor
            norm = self.gradient_norm()
            if norm > limit:
                for gradient in gradients:
                    gradient *= limit / norm


def _kept(variable: nn.Variable) -> nn.Variable:
    return F.identity(variable).apply(persistent=True)


def _write_all(variables: Sequence[nn.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values):
        write_array(variable.data, value)
