"""The table of rules, and what a rule is told about the node that it lowers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, TypeVar

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.value import Value, common_order
from nnabla_core.errors import GraphError

Rule = Callable[..., Any]
"""(call, *inputs, **nnabla's arguments) -> a Value, or a list of them."""
RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)


@dataclass
class Call:
    function: str
    shapes: tuple[Shape, ...]
    new_key: Callable[[], jax.Array]
    overwrites: list[Value] = field(default_factory=list)
    """New contents for the inputs that `Node.overwritten` lists."""

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def require(self, name: str, value: Any, *handled: Any) -> None:
        if value not in handled:
            raise GraphError(
                f"The XLA engine cannot run {self.function} with {name}={value!r}. "
                "Use the nnabla engine for this graph."
            )


def rule(*names: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def pointwise(function: Callable[..., Any], values: Sequence[Value], **args: Any) -> Value:
    """Apply an element-by-element function in whichever order the largest input is stored."""
    order = common_order(values)
    arrays = [value.stored_as(order) for value in values]
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    dtype = max(arrays, key=lambda array: array.size).dtype
    result = function(*(expand(array.astype(dtype), shape) for array in arrays), **args)
    return Value(result.astype(dtype), order)


def pointwise_rules(functions: dict[str, Callable[..., Any]]) -> None:
    def lowered(function: Callable[..., Any]) -> Rule:
        return lambda call, *values, **args: pointwise(function, values, **args)

    RULES.update({name: lowered(function) for name, function in functions.items()})
