"""Record a step's nnabla graph as a Program, checking it on the way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import nnabla as nn

from nnabla_core.engine.program import Node, Program, Shape, Update
from nnabla_core.engine.recorder import Recorder
from nnabla_core.engine.update_graph import UpdateGraph
from nnabla_core.errors import GraphError
from nnabla_core.graph.ops import functions_of
from nnabla_core.graph.step import Step
from nnabla_core.optimizers import Solver


class Recording(NamedTuple):
    """A step's program, and how it relates to the step's nnabla variables."""

    program: Program
    computed: set[nn.Variable]
    constants: dict[nn.Variable, int]
    """The variables whose contents were copied into the program, and their numbers there."""
    leaves: list[nn.Variable]
    warnings: list[str]


def capture(
    step: Step, state_names: Mapping[nn.Variable, str], precision: str = "float32"
) -> Program:
    """A step as plain data. `state_names` says which leaves are state."""
    return record(step, state_names, precision).program


def record(
    step: Step, state_names: Mapping[nn.Variable, str], precision: str = "float32"
) -> Recording:
    """Capture a step, and keep what an engine needs to notice changes to its graph."""
    assignments = step.assignments()
    roots = [*step.outputs.values(), *(value for _, value in assignments)]
    if step.loss is not None:
        roots.insert(0, step.loss)
    if not roots:
        raise GraphError(f"Step '{step.name}' has no output, loss or assign.")

    recorder = Recorder(step, state_names)
    for function in functions_of(*roots):
        recorder.add(function)
    loss = None if step.loss is None else recorder.value(step.loss)
    outputs = {name: recorder.value(variable) for name, variable in step.outputs.items()}
    assigns = {}
    for old, new in assignments:
        if old not in state_names:
            raise recorder.error(f"it assigns a variable of shape {new.shape} that is in no scope")
        if state_names[old] in assigns:
            raise recorder.error(f"it assigns '{state_names[old]}' twice")
        recorder.value(old)
        assigns[state_names[old]] = recorder.value(new)

    update = None
    reached: set[int] = set()
    if step.solver is not None and loss is not None:
        reached = _reached_by_gradient(recorder.nodes, loss)
        names = {name for name, value in recorder.state.items() if value in reached}
        update = _capture_solver(step.name, step.solver, names, set(assigns))
    program = Program(
        name=step.name,
        every=step.every,
        nodes=tuple(recorder.nodes),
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
        recompute=step.recompute and update is not None,
    )
    warnings = [
        f"Step '{step.name}': {assign} changes a variable that {reader} has read. nnabla takes "
        "the gradient at the new value, and XLA at the old. Move it to the step's assigns."
        for reader, assign in recorder.stale_reads
        if reached.intersection(reader.outputs)
    ]
    constants = {variable: recorder.numbers[variable] for variable in recorder.constant_variables}
    return Recording(program, recorder.computed, constants, recorder.leaves, warnings)


def _whole(shape: Shape, parts: int) -> Shape:
    """The shape of an input for all the parts of a batch together."""
    return (shape[0] * parts, *shape[1:]) if shape else ()


def _reached_by_gradient(nodes: Sequence[Node], loss: int) -> set[int]:
    reached = {loss}
    for node in reversed(nodes):
        if reached.intersection(node.outputs):
            reached.update(v for v, stopped in zip(node.inputs, node.stopped) if not stopped)
    return reached


def _capture_solver(step: str, solver: Solver, reached: set[str], assigned: set[str]) -> Update:
    shapes = {f"{solver.scope.name}/{name}": v.shape for name, v in solver.parameters().items()}
    parameters = tuple(sorted(shapes))
    trained = [name for name in parameters if name in reached]
    if not trained:
        raise GraphError(f"Step '{step}': the loss reaches no parameter of {solver.scope}.")
    both = assigned.intersection(trained)
    if both:
        raise GraphError(f"Step '{step}' trains and assigns '{min(both)}'. Use two steps.")
    distinct = sorted({shapes[name] for name in trained})
    programs = []
    for shape in distinct:
        graph = UpdateGraph(solver, shape)
        names = {variable: name for name, variable in graph.state.items()}
        programs.append(capture(graph.step(f"{step}/optimizer"), names))
    return Update(
        clip_value=solver.clip_value,
        clip_norm=solver.clip_norm,
        scope=solver.scope.name,
        parameters=parameters,
        trained={name: distinct.index(shapes[name]) for name in trained},
        programs=tuple(programs),
        sparse=solver.sparse,
    )
