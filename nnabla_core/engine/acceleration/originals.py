"""Adapt nnabla's tools that walk a graph. They would end at an accelerated variable's function.

`save` and `graph_def` get the original graph. `nn.grad` and the graph converters, which would
build a second graph beside the accelerated one, refuse. Importing this module installs all three.
"""

from __future__ import annotations

from typing import Any, NoReturn

import nnabla as nn
import nnabla.function_bases
import nnabla.functions as F
from nnabla.core.graph_def import ProtoGraphGenerator
from nnabla.grad import Grad

from nnabla_core.errors import GraphError
from nnabla_core.graph.functions import ACCELERATED, functions_of, original_of
from nnabla_core.graph.grad import check_not_accelerated

_describe = ProtoGraphGenerator.__call__
_differentiate = Grad.__call__


def _describe_originals(generator: ProtoGraphGenerator, function: Any) -> None:
    """Write an accelerated variable down as the graph of its original, and a copy of that."""
    is_ours = function.info.type_name == ACCELERATED
    described = vars(generator).setdefault("described", set())
    for each in functions_of(*function.outputs) if is_ours else [function]:
        if each in described:
            continue
        described.add(each)
        original = original_of(each)
        if original is not None:
            copy = F.identity(original).apply(data=each.outputs[0].data)  # names go by the array
            _describe(generator, copy.parent)
        elif each.info.type_name != ACCELERATED:
            _describe(generator, each)


def _differentiate_unless_accelerated(
    grad: Grad, outputs: Any, inputs: Any, *arguments: Any, **keywords: Any
) -> Any:
    outputs = grad._force_list(outputs)
    inputs = grad._force_list(inputs)
    if all(isinstance(variable, nn.Variable) for variable in (*outputs, *inputs)):
        check_not_accelerated(functions_of(*outputs), inputs)
    return _differentiate(grad, outputs, inputs, *arguments, **keywords)


def _refuse_to_rebuild(*_: Any, **__: Any) -> NoReturn:
    raise GraphError(
        "no_grad() and nnabla's graph converters cannot rebuild an accelerated variable. Convert "
        "the original, and then accelerate the result."
    )


ProtoGraphGenerator.__call__ = _describe_originals
Grad.__call__ = _differentiate_unless_accelerated
setattr(nnabla.function_bases.F, ACCELERATED, _refuse_to_rebuild)  # converters look it up by name
