"""Choose the functions that stay on nnabla, and say why."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import nnabla.function
import numpy as np

from nnabla_core.engine.acceleration.graph import Graph, Operation, reached_by_gradient
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.segments import why_not_compiled

_SHAPE_FROM_DATA = ("NonZero", "ONNXNonMaxSuppression", "Unique")


def left_to_nnabla(graph: Graph) -> dict[Operation, str | None]:
    """The operations that are not compiled, each with a reason if the user should hear of it.

    Random functions stay so that they draw nnabla's numbers, and a sink computes nothing.
    """
    reasons: dict[Operation, str | None] = {}
    for operation in graph.operations:
        if operation.is_random or operation.name == "Sink":
            reasons[operation] = None
    for find in (_without_rule, _of_varying_shape, _with_overwritten_data, _with_a_lost_gradient):
        for operation, reason in find(graph):
            reasons.setdefault(operation, reason)
    return reasons


def description(value: Any) -> str:
    """Text that is the same for equal arguments, arrays among them."""

    def plain(item: Any) -> Any:
        if isinstance(item, (np.ndarray, np.generic)):
            return item.tolist()
        return vars(item) if hasattr(item, "__dataclass_fields__") else repr(item)

    return json.dumps(value, default=plain)


def _without_rule(graph: Graph) -> Iterator[tuple[Operation, str]]:
    known: dict[str, str | None] = {}
    for operation in graph.operations:
        name = operation.name
        if operation.is_random:
            continue
        if operation.is_python and hasattr(nnabla.function, name) and not has_user_rule(name):
            yield operation, f"no rule for the PythonFunction {name}"
            continue
        shapes = [port.shape for port in operation.inputs]
        key = description([operation.node, shapes])
        if key not in known:
            known[key] = why_not_compiled(operation.node, shapes)
        reason = known[key]
        if reason is not None:
            yield operation, reason


def _of_varying_shape(graph: Graph) -> Iterator[tuple[Operation, str]]:
    """XLA compiles for fixed shapes, so all that follows such a function stays with it."""
    causes: dict[int, str] = {}
    for operation in graph.operations:
        found = [causes[port.identity] for port in operation.inputs if port.identity in causes]
        if found:
            yield operation, f"all that follows {found[0]} has shapes that depend on the data"
        if operation.name in _SHAPE_FROM_DATA:
            found = [operation.name]
        if found:
            causes.update({port.identity: found[0] for port in operation.outputs})


def _with_a_lost_gradient(graph: Graph) -> Iterator[tuple[Operation, str]]:
    """nnabla's DeformableConvolution has its true gradient only if the image and mask need one."""
    for operation in graph.operations:
        if operation.name == "DeformableConvolution":
            image, *others = (port.fetch() for port in operation.inputs)
            masks = [variable for variable in others[2:] if variable.ndim == 4]
            is_trained = any(variable.need_grad for variable in [image, *others])
            if is_trained and not all(variable.need_grad for variable in [image, *masks]):
                reason = "nnabla's gradient of DeformableConvolution is wrong unless its image"
                yield operation, f"{reason} and its mask need one"


def _with_overwritten_data(graph: Graph) -> Iterator[tuple[Operation, str]]:
    """nnabla's backward pass sees what is in memory by then, not what the forward pass saw."""
    for root, order in zip(graph.roots, graph.orders):
        reached = dict(reached_by_gradient(order, [(hash(root), True)]))
        later_writers: dict[int, str] = {}
        for operation in reversed(order):
            if operation in reached:
                name = operation.name
                memory = {port.memory for port in operation.inputs}
                if not operation.is_view and any(p.memory in memory for p in operation.outputs):
                    yield operation, f"{name} works in place on a variable that needs a gradient"
                for writer in _spoilers(operation, later_writers):
                    yield operation, f"{writer} overwrites what the gradient of {name} needs"
            later_writers.update(dict.fromkeys(operation.written, operation.name))


def _spoilers(operation: Operation, later_writers: dict[int, str]) -> Iterator[str]:
    """The later functions that overwrite data which this one's backward pass reads."""
    function = operation.function
    if operation.name != function.info.type_name:  # a dropout's product needs only its mask
        return
    sides = [
        (operation.inputs, function.grad_depends_input_data),
        (operation.outputs, function.grad_depends_output_data),
    ]
    for ports, is_needed in sides:
        for position, port in enumerate(ports):
            if port.memory not in later_writers or port in operation.overwritten:
                continue
            varied = [i for i, each in enumerate(operation.inputs) if each.fetch().need_grad]
            if any(is_needed(index, position) for index in varied):
                yield later_writers[port.memory]
