"""The table of rules, and the decorators that fill it.

A rule computes one nnabla function with JAX. It takes a Call, the function's inputs, and nnabla's
arguments as keywords.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, TypeVar

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.value import Value, common_order
from nnabla_core.errors import GraphError

Ints = Sequence[int]
Rule = Callable[..., Any]
"""(call, *inputs, **nnabla's arguments) -> a Value, or a list of them."""
RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)


@dataclass
class Call:
    """What a rule is told about the node that it computes."""

    function: str
    shapes: tuple[Shape, ...]
    """Of the outputs, as nnabla worked them out."""
    stopped: tuple[bool, ...]
    """For each input, whether it needs no gradient."""
    new_key: Callable[[], jax.Array]
    precision: str
    overwrites: list[Value] = field(default_factory=list)
    """New contents for the inputs that `Node.overwritten` lists, in that order."""

    @property
    def shape(self) -> Shape:
        """The shape of the first output."""
        return self.shapes[0]

    def overwrite(self, old: jax.Array, new: jax.Array) -> None:
        """Replace the contents of an input. Gradients of its later uses still go to the input."""
        self.overwrites.append(Value.plain(with_gradient_of(new.reshape(old.shape), old)))

    def require(self, name: str, value: Any, *handled: Any) -> None:
        """Raise unless `value` is one that the rule handles."""
        if value not in handled:
            raise GraphError(
                f"The XLA engine cannot run {self.function} with {name}={value!r}. "
                "Use the nnabla engine for this graph."
            )


def rule(*names: str) -> Callable[[_R], _R]:
    """Register a rule on Values, which is free to leave its axes in the order they are stored."""

    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def on_arrays(function: Rule) -> Rule:
    """Make a rule of a function on float32 arrays whose axes are in the graph's order."""

    def apply(call: Call, /, *inputs: Value, **args: Any) -> list[Value]:
        result = function(call, *(value.array.astype(jnp.float32) for value in inputs), **args)
        arrays = result if isinstance(result, (tuple, list)) else [result]
        return [Value.plain(jnp.asarray(array, jnp.float32)) for array in arrays]

    return apply


def array_rule(*names: str) -> Callable[[_R], _R]:
    """Register a rule on plain arrays, for functions where the order of storage matters little."""

    def register(function: _R) -> _R:
        rule(*names)(on_arrays(function))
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
    """Register element-by-element functions of arrays, by their names in nnabla."""

    def lowered(function: Callable[..., Any]) -> Rule:
        return lambda call, *values, **args: pointwise(function, values, **args)

    RULES.update({name: lowered(function) for name, function in functions.items()})
