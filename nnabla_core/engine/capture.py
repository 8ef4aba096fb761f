"""Record a step's nnabla graph as a Program, checking it on the way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import nnabla as nn
import numpy as np
from nnabla._dropout_workaround import _get_dropout_mask

from nnabla_core.engine.program import Node, Program, Shape, Update
from nnabla_core.errors import GraphError
from nnabla_core.graph.ops import functions_of
from nnabla_core.graph.solvers import Adam, Momentum, Solver
from nnabla_core.graph.step import Step


def capture(
    step: Step, state_names: Mapping[nn.Variable, str], precision: str = "float32"
) -> Program:
    """`state_names` says which leaves are state. The rest are inputs or constants."""
    assignments = step.assignments()
    roots = [*step.outputs.values(), *(value for _, value in assignments)]
    roots = roots if step.loss is None else [step.loss, *roots]
    if not roots:
        raise GraphError(f"Step '{step.name}' has no output, loss or assign.")

    recorder = _Recorder(step, state_names)
    nodes = tuple(recorder.node(function) for function in functions_of(*roots))
    loss = None if step.loss is None else recorder.value(step.loss)
    outputs = {name: recorder.value(variable) for name, variable in step.outputs.items()}
    assigns = {recorder.target(old, new): recorder.value(new) for old, new in assignments}
    if len(assigns) < len(assignments):
        raise GraphError(f"Step '{step.name}' assigns one variable twice.")

    update = None
    if step.solver is not None and loss is not None:
        reached = _reached_by_gradient(nodes, loss)
        names = {name for name, value in recorder.state.items() if value in reached}
        update = _describe(step.name, step.solver, names, set(assigns))
    return Program(
        name=step.name,
        every=step.every,
        nodes=nodes,
        inputs={name: recorder.numbers[v] for name, v in step.inputs.items()},
        input_shapes={name: _whole(v.shape, step.parts) for name, v in step.inputs.items()},
        state=recorder.state,
        constants=recorder.constants,
        outputs=outputs,
        output_shapes={name: v.shape for name, v in step.outputs.items()},
        assigns=assigns,
        loss=loss,
        update=update,
        parts=step.parts,
        precision="float32" if update is None else precision,
    )


def _whole(shape: Shape, parts: int) -> Shape:
    return (shape[0] * parts, *shape[1:]) if shape else ()


def has_data(variable: nn.Variable) -> bool:
    return bool(variable.data.modification_count or variable.data.zeroing)


class _Recorder:
    """Numbers variables as it meets them, and sorts the leaves into state and constants."""

    def __init__(self, step: Step, state_names: Mapping[nn.Variable, str]) -> None:
        self.step, self.state_names = step, state_names
        self.numbers: dict[nn.Variable, int] = {}
        self.computed: set[nn.Variable] = set()
        self.state: dict[str, int] = {}
        self.constants: dict[int, np.ndarray] = {}
        for name, variable in step.inputs.items():
            if variable.parent is not None or variable in self.numbers or variable in state_names:
                raise self._error(f"input '{name}' must be an nn.Variable(shape) of its own")
            self._number(variable)

    def node(self, function: Any) -> Node:
        name, args = function.info.type_name, dict(function.info.args)
        args.pop("inplace", None)
        if args.pop("seed", -1) != -1:
            raise self._error(f"{name} has its own seed. Remove it: the engine seeds every draw")
        inputs = tuple(self.value(v) for v in function.inputs)
        stopped = tuple(not v.need_grad or self._is_unlinked(v) for v in function.inputs)
        outputs = list(function.outputs)
        if name == "Dropout":  # nn.grad reads the mask through a variable with no parent
            outputs.append(_get_dropout_mask(function.inputs[0]))
        numbers = tuple(self._number(v) for v in outputs)
        self.computed.update(outputs)
        return Node(name, args, inputs, stopped, numbers, tuple(v.shape for v in outputs))

    def value(self, variable: nn.Variable) -> int:
        if variable in self.numbers:
            return self.numbers[variable]
        number = self._number(variable)
        if variable in self.state_names:
            self.state[self.state_names[variable]] = number
        elif not has_data(variable):
            raise self._error(f"a variable of shape {variable.shape} is missing from its inputs")
        elif variable.need_grad:
            raise self._error(f"parameter '{variable.name}' is in none of the engine's scopes")
        else:
            self.constants[number] = np.array(variable.data.get_data("r"), np.float32)
        return number

    def target(self, variable: nn.Variable, new: nn.Variable) -> str:
        if variable not in self.state_names:
            raise self._error(f"it assigns a variable of shape {new.shape} that is in no scope")
        self.value(variable)
        return self.state_names[variable]

    def _number(self, variable: nn.Variable) -> int:
        return self.numbers.setdefault(variable, len(self.numbers))

    def _is_unlinked(self, variable: nn.Variable) -> bool:
        return variable.parent is None and variable in self.computed

    def _error(self, problem: str) -> GraphError:
        return GraphError(f"Step '{self.step.name}': {problem}.")


def _reached_by_gradient(nodes: tuple[Node, ...], loss: int) -> set[int]:
    reached = {loss}
    for node in reversed(nodes):
        if reached.intersection(node.outputs):
            reached.update(v for v, stopped in zip(node.inputs, node.stopped) if not stopped)
    return reached


def _describe(step: str, solver: Solver, reached: set[str], assigned: set[str]) -> Update:
    if not isinstance(solver, (Adam, Momentum)):
        raise GraphError(f"Step '{step}': the solver must be Adam or Momentum.")
    parameters = tuple(sorted(f"{solver.scope.name}/{name}" for name in solver.parameters()))
    trained = tuple(name for name in parameters if name in reached)
    if not trained:
        raise GraphError(f"Step '{step}': the loss reaches no parameter of {solver.scope}.")
    if both := assigned.intersection(trained):
        raise GraphError(f"Step '{step}' trains and assigns '{min(both)}'. Use two steps.")
    own_fields = fields(solver)[len(fields(Solver)) :]
    settings = {field.name: getattr(solver, field.name) for field in own_fields}
    sparse = settings.pop("sparse", False)
    return Update(
        kind="adam" if isinstance(solver, Adam) else "momentum",
        settings=settings,
        weight_decay=solver.weight_decay,
        clip_value=solver.clip_value,
        clip_norm=solver.clip_norm,
        scope=solver.scope.name,
        parameters=parameters,
        trained=trained,
        sparse=sparse,
    )
