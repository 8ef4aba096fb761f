"""Make a Program from the recording of a step's graph, checking the step on the way."""

from __future__ import annotations

from collections.abc import Mapping

import nnabla as nn
import numpy as np

from nnabla_core.engine.program import Program, Shape, Update
from nnabla_core.engine.recorder import (
    Numbering,
    Operation,
    Port,
    Recording,
    reached_by_gradient,
    spoiled_gradients,
)
from nnabla_core.engine.update_graph import UpdateGraph
from nnabla_core.engine.variables import has_data, read_array
from nnabla_core.errors import GraphError
from nnabla_core.graph.step import Step
from nnabla_core.optimizers import Solver


def capture(step: Step, state_names: Mapping[nn.Variable, str]) -> Program:
    """A step as plain data, in float32. `state_names` says which leaves are state."""
    return RecordedStep(step).program(state_names, "float32")


class RecordedStep:
    """A step's graph as nodes. Each of its leaves is an input, state or a constant."""

    def __init__(self, step: Step) -> None:
        self.step = step
        assignments = step.assignments()
        groups = [
            [] if step.loss is None else [step.loss],
            list(step.outputs.values()),
            [new for _, new in assignments],
            [old for old, _ in assignments],
            list(step.inputs.values()),
        ]
        if not any(groups[:-1]):
            raise GraphError(f"Step '{step.name}' has no output, loss or assign.")
        self.recording = Recording([variable for group in groups for variable in group])
        roots = iter(self.recording.roots)
        losses, outputs, values, targets, inputs = ([next(roots) for _ in g] for g in groups)

        self._loss = losses[0] if losses else None
        self._outputs = dict(zip(step.outputs, outputs))
        self._assignments = list(zip(targets, values))
        self._inputs = dict(zip(step.inputs, inputs))
        self._numbering = Numbering(self.recording.operations, first=[*inputs, *targets])
        for port in (*losses, *outputs, *values):
            self._numbering.number(port)
        self.nodes = tuple(self._numbering.nodes)
        given = {port.identity for port in inputs}
        sources = self._numbering.sources
        self._input_numbers = {p.identity: n for n, p in sources.items() if p.identity in given}
        self.leaves = {n: port for n, port in sources.items() if port.identity not in given}
        """The leaves other than the inputs, by number."""

    def constants(self, state_names: Mapping[nn.Variable, str]) -> dict[int, nn.Variable]:
        """The leaves that have contents but are not state, by number."""
        variables = {number: port.variable for number, port in self.leaves.items()}
        return {n: v for n, v in variables.items() if v not in state_names and has_data(v)}

    def program(self, state_names: Mapping[nn.Variable, str], precision: str) -> Program:
        """The step as plain data. `state_names` says which leaves are state."""
        step = self.step
        number_of = self._numbering.number
        inputs = self._numbered_inputs(state_names)
        assigns = self._numbered_assigns(state_names)
        state = {}
        constants = {}
        for number, port in self.leaves.items():
            self._check_is_no_later_result(port)
            if port.variable in state_names:
                state[state_names[port.variable]] = number
            else:
                constants[number] = self._constant(port)
        update = None
        if step.solver is not None:
            reached = {state_names.get(variable) for variable in self._differentiated()}
            update = self._update(step.solver, reached, assigns, precision)
        return Program(
            name=step.name,
            every=step.every,
            nodes=self.nodes,
            inputs=inputs,
            input_shapes={name: _whole(v.shape, step.parts) for name, v in step.inputs.items()},
            state=state,
            constants=constants,
            outputs={name: number_of(port) for name, port in self._outputs.items()},
            output_shapes={name: port.shape for name, port in self._outputs.items()},
            assigns=assigns,
            loss=None if self._loss is None else number_of(self._loss),
            update=update,
            parts=step.parts,
            precision=precision,
            recompute=step.recompute and update is not None,
        )

    def error(self, problem: str) -> GraphError:
        """An error that names the step."""
        return GraphError(f"Step '{self.step.name}': {problem}.")

    def _numbered_inputs(self, state_names: Mapping[nn.Variable, str]) -> dict[str, int]:
        numbers: dict[str, int] = {}
        for name, port in self._inputs.items():
            number = self._input_numbers[port.identity]
            if port.linked or port.variable in state_names or number in numbers.values():
                raise self.error(f"input '{name}' must be an nn.Variable(shape) of its own")
            numbers[name] = number
        return numbers

    def _numbered_assigns(self, state_names: Mapping[nn.Variable, str]) -> dict[str, int]:
        assigns = {}
        for target, value in self._assignments:
            name = state_names.get(target.variable)
            if name is None:
                raise self.error(
                    f"it assigns a variable of shape {value.shape} that is in no scope"
                )
            if name in assigns:
                raise self.error(f"it assigns '{name}' twice")
            assigns[name] = self._numbering.number(value)
        return assigns

    def _check_is_no_later_result(self, leaf: Port) -> None:
        if leaf.identity in self._numbering.computed:
            operations = self.recording.operations
            writer = next(o for o in operations if leaf.identity in _identities(o.outputs))
            raise self.error(
                f"an unlinked copy of the result of {writer} is read before that result is "
                "computed. Use detach(h) for h.get_unlinked_variable()"
            )

    def _constant(self, leaf: Port) -> np.ndarray:
        variable = leaf.variable
        if has_data(variable) and not variable.need_grad:
            return read_array(variable.data)
        readers = (o for o in self.recording.operations if leaf.identity in _identities(o.inputs))
        reader = next(readers, None)
        use = "" if reader is None else f", which {reader} reads,"
        if has_data(variable):
            raise self.error(
                f"parameter '{variable.name}' is in none of the engine's scopes{use.rstrip(',')}. "
                + _remedy_for_stray(variable)
            )
        if reader is None or leaf not in _running_statistics(reader):
            raise self.error(
                f"a variable of shape {leaf.shape}{use} is missing from its inputs. "
                + _remedy_for_missing(leaf.shape)
            )
        if not reader.args["batch_stat"]:
            raise self.error(
                f"{reader} has no running mean and variance to normalise by. "
                "Use PF.batch_normalization, give them values, or set batch_stat=True"
            )
        return np.zeros(leaf.shape, np.float32)

    def _differentiated(self) -> list[nn.Variable]:
        """The variables that the loss's gradient reaches."""
        assert self._loss is not None
        operations = self.recording.operations
        for reader, writer in spoiled_gradients(operations, self._loss):
            if writer.name == "Assign":
                raise self.error(
                    f"{writer} changes a variable that the gradient of {reader} needs. nnabla "
                    "would differentiate at the new value, and XLA at the old. Move the assign to "
                    "the step's assigns"
                )
        flows = reached_by_gradient(operations, [self._loss.gradient])
        ports = [port for _, targets in flows for port in targets if port is not None]
        return [port.variable for port in (self._loss, *ports)]

    def _update(
        self, solver: Solver, reached: set[str | None], assigns: Mapping[str, int], precision: str
    ) -> Update:
        shapes = {f"{solver.scope.name}/{name}": v.shape for name, v in solver.parameters().items()}
        parameters = tuple(sorted(shapes))
        trained = [name for name in parameters if name in reached]
        if not trained:
            raise self.error(f"the loss reaches no parameter of {solver.scope}")
        both = assigns.keys() & trained
        if both:
            raise GraphError(
                f"Step '{self.step.name}' trains and assigns '{min(both)}'. Use two steps."
            )
        distinct = sorted({shapes[name] for name in trained})
        programs = []
        for shape in distinct:
            graph = UpdateGraph(solver, shape)
            names = {variable: name for name, variable in graph.state.items()}
            recorded = RecordedStep(graph.step(f"{self.step.name}/optimizer"))
            programs.append(recorded.program(names, "mixed" if precision == "mixed" else "float32"))
        return Update(
            clip_value=solver.clip_value,
            clip_norm=solver.clip_norm,
            scope=solver.scope.name,
            parameters=parameters,
            trained={name: distinct.index(shapes[name]) for name in trained},
            programs=tuple(programs),
            sparse=solver.sparse,
        )


def _identities(ports: tuple[Port, ...]) -> list[int]:
    return [port.identity for port in ports]


def _whole(shape: Shape, parts: int) -> Shape:
    """The shape of an input for all the parts of a batch together."""
    return (shape[0] * parts, *shape[1:]) if shape else ()


def _running_statistics(operation: Operation) -> tuple[Port, ...]:
    """A batch norm's running mean and variance. With mean=None, nnabla leaves them empty."""
    if operation.name == "BatchNormalization":
        return operation.inputs[-2:]
    return operation.inputs[3:5] if operation.name.endswith("BatchNormalization") else ()


def _remedy_for_stray(parameter: nn.Variable) -> str:
    places = [n for n, v in nn.get_parameters(grad_only=False).items() if v == parameter]
    where = f"nnabla's global scope, as '{places[0]}'" if places else "another Scope"
    return (
        f"It lies in {where}. To train it, build its layer inside `with` a scope of this engine; "
        "to keep it as it is, inside `with engine.frozen_scope()`"
    )


def _remedy_for_missing(shape: Shape) -> str:
    if shape == ():
        return "If it was made by nn.Variable() without a shape, give it one, and name it there"
    return (
        "Name it there, or give it a value. If it is an unlinked copy of another step's result, "
        "make that an output of the other step and an input of this one"
    )
