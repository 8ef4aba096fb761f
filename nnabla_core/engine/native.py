"""The reference backend: nnabla's own forward, backward, solvers and assigns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

import nnabla as nn
import nnabla.functions as F
import nnabla.solvers as S
import numpy as np

from nnabla_core.engine.backend import Runner
from nnabla_core.engine.program import Program, Update
from nnabla_core.graph.scope import assign_all
from nnabla_core.graph.step import Step
from nnabla_core.seeds import derived_seed


class NativeBackend:
    name = "nnabla"

    def __init__(self, device: str, seed: int) -> None:
        self.device, self.seed = device, seed
        self.variables: dict[str, nn.Variable] = {}
        self.counters: dict[str, np.ndarray] = {}

    def adopt(self, name: str, variable: nn.Variable) -> None:
        self.variables[name] = variable

    def read(self, name: str) -> np.ndarray:
        return self.counters[name].copy() if name in self.counters else _get(self.variables[name])

    def write(self, name: str, value: np.ndarray) -> None:
        if value.dtype == np.int32:
            self.counters[name] = value.copy()
        else:
            _set(self.variables.setdefault(name, nn.Variable(value.shape)), value)

    def compile(self, steps: Sequence[Step], programs: Sequence[Program], repeat: int) -> Runner:
        prepared = [_NativeStep(self, *both) for both in zip(steps, programs)]

        def run(
            first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray
        ) -> list[dict[str, np.ndarray]]:
            outputs: list[dict[str, np.ndarray]] = [{} for _ in steps]
            for offset, iteration in enumerate(range(first, first + repeat)):
                now = {name: value[offset] for name, value in inputs.items()}
                for index, step in enumerate(steps):
                    if iteration % step.every == 0:
                        nn.seed(derived_seed(self.seed, step.name, iteration))
                        outputs[index] = prepared[index].run(now, float(rates[offset, index]))
            return outputs

        return run

    def gather(self, numbers: list[int]) -> Callable[[], np.ndarray]:
        return lambda: np.array([numbers])

    def wait(self) -> None:
        """nnabla's calls have finished by the time that their outputs are read."""


class _NativeStep:
    def __init__(self, backend: NativeBackend, step: Step, program: Program) -> None:
        self.backend, self.step, self.program = backend, step, program
        # Copies, so that a value which is itself state survives the update and the assigns.
        self.outputs = {name: _kept(variable) for name, variable in step.outputs.items()}
        assignments = [(old, _kept(new)) for old, new in step.assignments()]
        self.loss = None if step.loss is None else _kept(step.loss)
        roots = [*self.outputs.values(), *(new for _, new in assignments)]
        self.forward = F.sink(*(roots if self.loss is None else [self.loss, *roots]))
        self.solver = _NativeSolver(backend, program.update) if program.update else None
        self.overwritten = [backend.variables[name] for name in program.overwritten()]
        self.new_values = [*(new for _, new in assignments), *self.overwritten]
        # Unlinked, or running the assigns would repeat the forward pass and its random draws.
        unlinked = [(old, new.get_unlinked_variable()) for old, new in assignments]
        self.assigns = assign_all(unlinked) if unlinked else None

    def run(self, inputs: Mapping[str, np.ndarray], rate: float) -> dict[str, np.ndarray]:
        if self.solver is None:
            outputs, finite = self._forward(inputs), True
        else:
            before = [_get(variable) for variable in self.overwritten]
            self.solver.zero_gradients()
            outputs, loss = self._accumulate(inputs, before)
            finite = self.solver.minimise(loss, rate)
            health = self.backend.counters[self.program.health]
            health[:] = health[0] + 1, health[1] + (not finite), 0 if finite else health[2] + 1
            if not finite:
                _set_all(self.overwritten, before)
        if finite and self.assigns is not None:
            self.assigns.forward()
        return outputs

    def _forward(self, inputs: Mapping[str, np.ndarray], part: int = 0) -> dict[str, np.ndarray]:
        for name, variable in self.step.inputs.items():
            _set(variable, inputs[name][part :: self.step.parts] if variable.ndim else inputs[name])
        self.forward.forward(clear_no_need_grad=self.loss is not None, clear_buffer=not self.loss)
        return {name: _get(variable) for name, variable in self.outputs.items()}

    def _accumulate(
        self, inputs: Mapping[str, np.ndarray], before: list[np.ndarray]
    ) -> tuple[dict[str, np.ndarray], float]:
        """Forward and backward on each part. Returns the mean outputs and the mean loss."""
        assert self.loss is not None
        parts, outputs, values = self.step.parts, [], []
        for part in range(parts):
            _set_all(self.overwritten, before)
            outputs.append(self._forward(inputs, part))
            values.append([_get(variable) for variable in (self.loss, *self.new_values)])
            self.loss.backward(1 / parts, clear_buffer=True)
        loss, *new_values = (np.mean(each, axis=0) for each in zip(*values))
        _set_all(self.new_values, new_values)
        return {name: np.mean([o[name] for o in outputs], axis=0) for name in self.outputs}, loss


class _NativeSolver:
    """An nnabla solver that works on the backend's state, so that steps can share that state."""

    def __init__(self, backend: NativeBackend, update: Update) -> None:
        self.backend, self.update = backend, update
        self.parameters = {name: backend.variables[name] for name in update.trained}
        self.positions = [update.parameters.index(name) for name in update.trained]
        self.solver = {"adam": S.Adam, "momentum": S.Momentum}[update.kind](**update.settings)
        self.solver.set_parameters(self.parameters)
        self.states = self.solver.get_states()
        for name, state in self.states.items():
            state.pstate = {slot: backend.variables[n] for slot, n in update.slots(name).items()}

    def zero_gradients(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad.fill(0)  # unlike zero_grad, this never makes the solver pass it over

    def minimise(self, loss: float, rate: float) -> bool:
        """Update the parameters, unless the loss or the gradient is not finite."""
        if not np.isfinite(loss) or not np.isfinite(self._gradient_norm()):
            return False
        unused = self._unused_rows() if self.update.sparse else []
        self._clip()
        self.solver.weight_decay(self.update.weight_decay)
        counts = self.backend.counters[self.update.counts]
        for name, position in zip(self.parameters, self.positions):
            self.states[name].t = int(counts[position])
        self.solver.set_states(self.states)
        self.solver.set_learning_rate(rate)
        self.solver.update()
        counts[self.positions] += 1
        for variable, rows, before in unused:
            _set(variable, np.where(rows, before, _get(variable)))
        return True

    def _unused_rows(self) -> list[tuple[nn.Variable, np.ndarray, np.ndarray]]:
        """(a parameter or a slot, the rows that no gradient reached, its contents)."""
        found = []
        for name, parameter in self.parameters.items():
            gradient = parameter.grad.get_data("r")
            rows = ~gradient.any(tuple(range(1, gradient.ndim)), keepdims=True)
            if rows.any():
                names = [name, *self.update.slots(name).values()]
                found += [
                    (v, rows, _get(v)) for v in map(self.backend.variables.__getitem__, names)
                ]
        return found

    def _gradient_norm(self) -> float:
        squares = [F.sum(F.reshape(p.grad, (-1,)) ** 2) for p in self.parameters.values()]
        return float(np.sqrt(F.sum(F.stack(*squares)).data))

    def _clip(self) -> None:
        if (limit := self.update.clip_value) is not None:
            for p in self.parameters.values():
                p.grad.copy_from(F.minimum_scalar(F.maximum_scalar(p.grad, -limit), limit))
        if (limit := self.update.clip_norm) is not None:  # nnabla's own clips tensor by tensor
            self.solver.scale_grad(limit / max(self._gradient_norm(), limit))


def _kept(variable: nn.Variable) -> nn.Variable:
    return F.identity(variable).apply(persistent=True)


def _get(variable: nn.Variable) -> np.ndarray:
    return np.array(variable.data.get_data("r"), np.float32)


def _set(variable: nn.Variable, value: np.ndarray) -> None:
    variable.data.get_data("w", np.float32)[...] = value


def _set_all(variables: Sequence[nn.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values):
        _set(variable, value)
