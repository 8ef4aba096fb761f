"""Guess whether a graph has enough work to repay crossing to XLA and back at each step.

Costs are in nnabla's multiply-adds on a CPU, of which a millisecond holds about two million.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnabla_core.engine.user_rules import has_user_rule

CROSSING = 1_200_000
_COPYING_AN_ELEMENT = 6
_ASSIGNING_AN_ELEMENT = 30  # an average of weights alone is no faster on XLA
_CALLING_A_FUNCTION = 20_000
_TOUCHING_AN_ELEMENT = 5
_RECORDING_A_GRAPH = 20_000_000
_RECORDING_A_FUNCTION = 500_000
_LONGER_THAN_COMPILING = 40_000_000_000
_PRODUCTS = ("Affine", "onvolution", "Matmul", "Einsum", "RNN", "LSTM", "GRU")


class Payoff:
    """What a forward pass through some of nnabla's functions costs on each engine."""

    def __init__(self, functions: Sequence[Any]) -> None:
        self.needs_xla = any(
            has_user_rule(each.info.type_name) or (each.info.args or {}).get("channel_last")
            for each in functions
        )
        self._count = len(functions)
        self._on_nnabla = sum(map(_cost_on_nnabla, functions))
        leaves = {hash(v): v.size for each in functions for v in each.inputs if v.parent is None}
        assigned = sum(each.inputs[0].size for each in functions if each.name == "Assign")
        self._moving = _COPYING_AN_ELEMENT * sum(leaves.values()) + _ASSIGNING_AN_ELEMENT * assigned

    def is_worth_compiling(self, stages: int = 1) -> bool:
        """Whether XLA should be faster than nnabla, or is needed for some function."""
        return self.needs_xla or self._on_nnabla > stages * CROSSING + self._moving

    def is_worth_recording_each_time(self) -> bool:
        """Whether XLA should be faster even if the graph is built anew for every pass."""
        recording = _RECORDING_A_GRAPH + _RECORDING_A_FUNCTION * self._count
        return self._on_nnabla > CROSSING + self._moving + recording

    def cannot_wait(self) -> bool:
        """Whether nnabla cannot run the graph, or would take longer for one pass than compiling."""
        return self.needs_xla or self._on_nnabla > _LONGER_THAN_COMPILING + self._moving


def _cost_on_nnabla(function: Any) -> float:
    name = function.info.type_name
    inputs = [variable.size for variable in function.inputs]
    outputs = [variable.size for variable in function.outputs]
    cost = _CALLING_A_FUNCTION + _TOUCHING_AN_ELEMENT * (sum(inputs) + sum(outputs))
    if name in ("Convolution", "Deconvolution"):
        filters = function.inputs[1].shape
        return cost + (outputs if name == "Convolution" else inputs)[0] * math.prod(filters[1:])
    if not any(word in name for word in _PRODUCTS):
        return cost
    # Exact for a matrix product, and too low for the others.
    return cost + math.sqrt(math.prod(sorted(inputs)[-2:]) * outputs[0])
