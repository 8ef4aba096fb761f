"""The table of rules, each of which writes one nnabla function as ONNX operators.

A rule takes the call, the input tensors and the function's arguments by name. As in nnabla,
every tensor between two rules is float32, indices and truth values too.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from nnabla_core.engine.program import Node
from nnabla_core.errors import GraphError
from nnabla_core.export.onnx.builder import Graph
from nnabla_core.export.onnx.free_batch import Length

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


class Call(NamedTuple):
    """One use of a function."""

    graph: Graph
    node: Node

    @property
    def shape(self) -> tuple[Length, ...]:
        """The shape of its first output."""
        return self.node.shapes[0]

    def require(self, condition: bool, otherwise: str) -> None:
        """Refuse a use that the rule does not cover. `otherwise` says what is special about it."""
        if not condition:
            raise GraphError(f"{self.node} cannot be written as ONNX {otherwise}.")


def rule(*functions: str) -> Callable[[Rule], Rule]:
    """Enter the decorated rule for these functions."""

    def enter(written: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, written))
        return written

    return enter
