"""Turn the element-by-element nodes behind new values of state into code for the update kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Union

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Node, Program, Shape
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.target import cpu_kernels, on_one_device

Scalar = Union[int, float, str]
"""A value's number, a constant, or a name that the caller gives a meaning."""

_BINARY = {"Add2": "add", "Sub2": "subtract", "Mul2": "multiply", "Div2": "divide"}
_WITH_CONSTANT = {"AddScalar": "add", "MulScalar": "multiply"}
_AFTER_CONSTANT = {"RSubScalar": "subtract", "RDivScalar": "divide"}


class NotElementwise(Exception):
    """A value needs more than the update kernel can do."""


def has_update_kernel() -> bool:
    """Whether the program being traced can use it."""
    return on_one_device() and cpu_kernels() is not None


class Elementwise:
    """Instructions that compute a program's values from state of one shape, and from scalars."""

    def __init__(self, graph: IndexedProgram, shape: Shape) -> None:
        self._graph = graph
        self._shape = shape
        self.code: list[tuple[str, int, int]] = []
        self.arrays: list[str] = []
        """Names of state."""
        self.scalars: list[Scalar] = []
        self.results: list[tuple[int, int]] = []
        self.computed: dict[int, int] = {}
        """From a value's number to the instruction that gives it."""

    def assign(self, name: str, number: int) -> None:
        """Let the state of this name become this value."""
        instruction = self.value(number)
        self.value(self._graph.program.state[name])
        self.results.append((self.arrays.index(name), instruction))

    def scale(self, number: int, scalar: str) -> None:
        """From here on, multiply this value by a scalar of the caller's."""
        self.computed[number] = self._emit("multiply", self.value(number), self._scalar(scalar))

    def key(self) -> Hashable:
        """Those with one key can share a call of the kernel."""
        return tuple(self.code), tuple(self.results), tuple(map(repr, self.scalars))

    def value(self, number: int) -> int:
        """The instruction that gives a value."""
        if number not in self.computed:
            self.computed[number] = self._translate(number)
        return self.computed[number]

    def _translate(self, number: int) -> int:
        graph = self._graph
        shape = graph.shapes[number]
        node = graph.makers.get(number)
        if number in graph.names and shape == self._shape:
            self.arrays.append(graph.names[number])
            return self._emit("array", len(self.arrays) - 1)
        if node is not None and node.function in ("Identity", "Reshape", "Broadcast"):
            source = graph.shapes[node.inputs[0]]
            if source == shape or math.prod(source) == 1:
                return self.value(node.inputs[0])
        if math.prod(shape) == 1 and number not in graph.from_state:
            return self._scalar(number)
        if node is None or shape != self._shape:
            raise NotElementwise
        return self._arithmetic(node)

    def _arithmetic(self, node: Node) -> int:
        function = node.function
        constant = float(node.args.get("val", 0))
        if function in _BINARY:
            return self._emit(_BINARY[function], *map(self.value, node.inputs))
        if function in _WITH_CONSTANT:
            return self._emit(
                _WITH_CONSTANT[function], self.value(node.inputs[0]), self._scalar(constant)
            )
        if function in _AFTER_CONSTANT:
            return self._emit(
                _AFTER_CONSTANT[function], self._scalar(constant), self.value(node.inputs[0])
            )
        if function == "PowScalar" and constant in (2, 0.5):
            x = self.value(node.inputs[0])
            return self._emit("multiply" if constant == 2 else "root", x, x)
        raise NotElementwise

    def _scalar(self, scalar: Scalar) -> int:
        self.scalars.append(scalar)
        return self._emit("scalar", len(self.scalars) - 1)

    def _emit(self, operation: str, a: int, b: int = 0) -> int:
        self.code.append((operation, a, b))
        return len(self.code) - 1


class IndexedProgram:
    """A program, indexed for walking back from its values. `shapes` has those of its state."""

    def __init__(self, program: Program, shapes: Mapping[str, Shape]) -> None:
        self.program = program
        changing = {number for node in program.nodes for number in node.overwritten()}
        self.names = {n: name for name, n in program.state.items() if n not in changing}
        self.shapes = {number: shapes[name] for name, number in program.state.items()}
        self.shapes.update({n: program.input_shapes[name] for name, n in program.inputs.items()})
        self.shapes.update({number: known.shape for number, known in program.constants.items()})
        self.makers: dict[int, Node] = {}
        self.from_state = {*program.state.values(), *changing}
        for node in program.nodes:
            self.shapes.update(zip(node.outputs, node.shapes))
            if not has_user_rule(node.function):
                self.makers.update({n: node for n in node.outputs if n not in changing})
            if not self.from_state.isdisjoint(node.inputs):
                self.from_state.update(node.outputs)


def elementwise_assigns(program: Program, shapes: Mapping[str, Shape]) -> dict[str, Elementwise]:
    """The assigns that move state by a formula, as a weight average does."""
    if program.update is not None or not program.assigns or not has_update_kernel():
        return {}
    graph = IndexedProgram(program, shapes)
    formulas = {}
    for name, number in program.assigns.items():
        if name not in program.state or number not in graph.makers:
            continue
        formula = Elementwise(graph, shapes[name])
        try:
            formula.assign(name, number)
        except NotElementwise:
            continue
        # In place, one array's update must not be read by another's.
        if program.assigns.keys() & set(formula.arrays) == {name}:
            formulas[name] = formula
    return formulas


def without_formulas(
    nodes: Sequence[Node], formulas: Sequence[Elementwise], kept: Sequence[Any]
) -> list[Node]:
    """The nodes that are still needed for the values `kept` and for the formulas' scalars."""
    replaced = {number for formula in formulas for number in formula.computed}
    needed = {*kept, *(s for formula in formulas for s in formula.scalars if isinstance(s, int))}
    left = []
    for node in reversed(nodes):
        if not replaced.issuperset(node.outputs) or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            left.append(node)
    return left[::-1]


def run_assigns(
    formulas: Mapping[str, Elementwise], state: Mapping[str, jax.Array], values: Mapping[int, Any]
) -> dict[str, jax.Array]:
    """The new state."""
    alike = defaultdict(list)
    for name, formula in formulas.items():
        alike[formula.key()].append(name)
    changed = {}
    for names in alike.values():
        first = formulas[names[0]]
        given = [values[s].data if isinstance(s, int) else s for s in first.scalars]
        scalars = scalar_table(given, 1)
        groups = [[state[array] for array in formulas[name].arrays] for name in names]
        rows = [0] * len(names)
        new = cpu_kernels().updates.update(
            first.code, first.results, groups, scalars, rows, jnp.ones(1)
        )
        changed.update({name: arrays[0] for name, arrays in zip(names, new)})
    return changed


def scalar_table(columns: Sequence[Any], rows: int) -> jax.Array:
    """(rows, scalars), from columns that each have one number, or one for each row."""
    flat = [jnp.asarray(column, jnp.float32).reshape(-1) for column in columns or [0.0]]
    return jnp.stack([jnp.broadcast_to(column, (rows,)) for column in flat], 1)
