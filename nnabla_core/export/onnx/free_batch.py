"""Find out what depends on the batch size, by building a static graph for two sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple, Union

import nnabla as nn
import numpy as np

from nnabla_core.engine.capture import capture
from nnabla_core.engine.engine import Engine
from nnabla_core.engine.program import Node, Program, Shape
from nnabla_core.errors import GraphError
from nnabla_core.graph.step import Step

Build = Callable[..., Mapping[str, nn.Variable]]
"""From the input variables, as keyword arguments, to the outputs by name."""

_ROWS = 5  # the graph is built for this batch size and the next


@dataclass(frozen=True)
class Batched:
    """The whole number `per_row * batch + extra`."""

    per_row: int
    extra: int


Length = Union[int, Batched]


class FixedValue(NamedTuple):
    """A weight or a constant. Where its shape has a `Batched` length, `value` has length 1."""

    value: np.ndarray
    shape: tuple[Length, ...]


class FreeProgram(NamedTuple):
    """A program whose nodes have `Batched` numbers among their shapes and arguments."""

    nodes: list[Node]
    inputs: dict[str, int]
    leaves: dict[int, FixedValue]
    outputs: dict[str, int]


def capture_free(name: str, build: Build, rows: Mapping[str, Shape], engine: Engine) -> FreeProgram:
    """`build`'s graph for any batch size. `rows` has the shape of one row of each input."""
    small, large = (_capture(name, build, rows, engine, size) for size in (_ROWS, _ROWS + 1))
    if _wiring(small) != _wiring(large):
        raise GraphError(f"The graph of '{name}' has other functions at each batch size.")

    nodes = []
    for node, other in zip(small.nodes, large.nodes):
        args = {key: _merged(value, other.args[key], node) for key, value in node.args.items()}
        nodes.append(replace(node, args=args, shapes=_merged(node.shapes, other.shapes, node)))

    leaves = {n: _constant(value, large.constants[n]) for n, value in small.constants.items()}
    for scope in engine.scopes():
        prefix = f"{scope.name}/"
        used = {key: number for key, number in small.state.items() if key.startswith(prefix)}
        values = engine.read(scope) if used else {}
        for key, number in used.items():
            value = values[key.removeprefix(prefix)]
            leaves[number] = FixedValue(value, value.shape)
    return FreeProgram(nodes, small.inputs, leaves, small.outputs)


def _capture(
    name: str, build: Build, rows: Mapping[str, Shape], engine: Engine, size: int
) -> Program:
    inputs = {key: nn.Variable((size, *shape)) for key, shape in rows.items()}
    step = Step(name, inputs, build(**inputs))
    state_names = {
        variable: f"{scope.name}/{local}"
        for scope in engine.scopes()
        for local, variable in scope.variables().items()
    }
    return capture(step, state_names)


def _wiring(program: Program) -> list[tuple[str, tuple[int, ...]]]:
    return [(node.function, node.inputs) for node in program.nodes]


def _merged(small: Any, large: Any, owner: object) -> Any:
    """One value that stands for both batch sizes. Whole numbers that differ become `Batched`."""
    if isinstance(small, (list, tuple)):
        return tuple(_merged(a, b, owner) for a, b in zip(small, large))
    if small == large:
        return small
    if not isinstance(small, int):
        raise GraphError(f"{owner} takes a number, {small}, that depends on the batch size.")
    per_row = large - small
    return Batched(per_row, small - per_row * _ROWS)


def _constant(small: np.ndarray, large: np.ndarray) -> FixedValue:
    """A constant may grow with the batch if it only repeats itself."""
    shape = _merged(small.shape, large.shape, "A constant")
    value = small[tuple(slice(1 if isinstance(n, Batched) else None) for n in shape)]
    for built in (small, large):
        if not np.array_equal(built, np.broadcast_to(value, built.shape), equal_nan=True):
            raise GraphError(
                f"A constant of shape {small.shape} has other values at each batch size."
            )
    return FixedValue(np.asarray(value), shape)
