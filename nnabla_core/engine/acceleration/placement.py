"""Choose the functions that stay on nnabla, and say why."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nnabla_core.engine.recorder import Operation, Port, reached_by_gradient, spoiled_gradients
from nnabla_core.engine.user_rules import USER_RULES
from nnabla_core.engine.xla.segments import why_not_compiled

_SHAPE_FROM_DATA = ("NonZero", "ONNXNonMaxSuppression", "Unique")
_refusals: dict[object, str | None] = {}


def left_to_nnabla(
    operations: Sequence[Operation], passes: Sequence[tuple[Sequence[Port], Sequence[Operation]]]
) -> dict[Operation, str | None]:
    """The operations that are not compiled, each with a reason if the user should hear of it.

    `passes` has the roots and the operations of each forward pass. Random functions stay so that
    they draw nnabla's numbers, and a sink computes nothing.
    """
    reasons: dict[Operation, str | None] = dict.fromkeys(
        each for each in operations if each.is_random or each.name == "Sink"
    )
    for operation, reason in chain(
        _without_rule(operations),
        _of_varying_shape(operations),
        *(_with_overwritten_data(order, roots) for roots, order in passes),
        _with_a_lost_gradient(operations),
    ):
        reasons.setdefault(operation, reason)
    return reasons


def fingerprint(value: Any) -> str:
    """Text that is the same for equal nodes or segments, wherever their functions were built."""

    def plain(item: Any) -> Any:
        if isinstance(item, (np.ndarray, np.generic)):
            return item.tolist()
        return {**vars(item), "origin": ""} if hasattr(item, "__dataclass_fields__") else repr(item)

    return json.dumps(value, default=plain)


def _without_rule(operations: Sequence[Operation]) -> Iterator[tuple[Operation, str]]:
    for operation in operations:
        if operation.is_random:
            continue
        shapes = [port.shape for port in operation.inputs]
        key = (fingerprint([operation.node, shapes]), *USER_RULES.items())
        if key not in _refusals:
            _refusals[key] = why_not_compiled(operation.node, shapes)
        reason = _refusals[key]
        if reason is not None:
            yield operation, reason


def _of_varying_shape(operations: Sequence[Operation]) -> Iterator[tuple[Operation, str]]:
    """XLA compiles for fixed shapes, so all that follows such a function stays with it."""
    causes: dict[int, str] = {}
    for operation in operations:
        found = [causes[port.identity] for port in operation.inputs if port.identity in causes]
        if found:
            yield operation, f"all that follows {found[0]} has shapes that depend on the data"
        if operation.name in _SHAPE_FROM_DATA:
            found = [operation.name]
        if found:
            causes.update({port.identity: found[0] for port in operation.outputs})


def _with_a_lost_gradient(operations: Sequence[Operation]) -> Iterator[tuple[Operation, str]]:
    """nnabla's DeformableConvolution has its true gradient only if the image and mask need one."""
    for operation in operations:
        if operation.name == "DeformableConvolution":
            image, *others = (port.variable for port in operation.inputs)
            masks = [variable for variable in others[2:] if variable.ndim == 4]
            is_trained = any(variable.need_grad for variable in [image, *others])
            if is_trained and not all(variable.need_grad for variable in [image, *masks]):
                reason = "nnabla's gradient of DeformableConvolution is wrong unless its image"
                yield operation, f"{reason} and its mask need one"


def _with_overwritten_data(
    order: Sequence[Operation], roots: Sequence[Port]
) -> Iterator[tuple[Operation, str]]:
    """nnabla's backward pass sees what is in memory by then, not what the forward pass saw."""
    for operation, _ in reached_by_gradient(order, [root.gradient for root in roots]):
        memory = {port.memory for port in operation.inputs}
        if not operation.is_view and any(port.memory in memory for port in operation.outputs):
            yield operation, f"{operation.name} works in place on a variable that needs a gradient"
    for reader, writer in spoiled_gradients(order, *roots):
        yield reader, f"{writer.name} overwrites what the gradient of {reader.name} needs"
