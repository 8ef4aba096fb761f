"""Guess whether a graph has enough work to repay crossing to XLA and back at each step.

Costs are in nnabla's multiply-adds on a CPU, of which a millisecond holds about two million.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnabla_core.engine.recorder import Operation
from nnabla_core.engine.user_rules import has_user_rule

CROSSING = 1_200_000
_COPYING_AN_ELEMENT = 6
_CALLING_A_FUNCTION = 20_000
_TOUCHING_AN_ELEMENT = 5
_PRODUCTS = ("Affine", "onvolution", "Matmul", "Einsum", "RNN", "LSTM", "GRU")


def is_worth_compiling(operations: Sequence[Operation]) -> bool:
    """Whether XLA should be faster than nnabla, or is needed for some function."""
    if any(has_user_rule(each.name) or each.args.get("channel_last") for each in operations):
        return True
    copied = sum(math.prod(p.shape) for each in operations for p in each.inputs if not p.linked)
    return sum(map(_cost_on_nnabla, operations)) > CROSSING + _COPYING_AN_ELEMENT * copied


def _cost_on_nnabla(operation: Operation) -> float:
    inputs = [math.prod(port.shape) for port in operation.inputs]
    outputs = [math.prod(port.shape) for port in operation.outputs]
    cost = _CALLING_A_FUNCTION + _TOUCHING_AN_ELEMENT * (sum(inputs) + sum(outputs))
    if not any(word in operation.name for word in _PRODUCTS):
        return cost
    # Exact for a matrix product, and too low for the others.
    return cost + math.sqrt(math.prod(sorted(inputs)[-2:]) * outputs[0])
