"""Record a user's graph: its functions, their order, and which variables share memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable

import nnabla as nn
import nnabla.functions as F

from nnabla_core.engine.program import Node, Shape

GradientKey = tuple[int, bool]


@dataclass(frozen=True, eq=False)
class Port:
    """A variable, as one function reads or writes it."""

    fetch: Callable[[], nn.Variable]
    """No Variable is kept: nnabla counts them, and a later Graph would take it for the script's."""
    identity: int
    """The same for a variable and its unlinked twins."""
    linked: bool
    """Whether it has a parent. If not, it is a leaf, and its gradient accumulates."""
    memory: int
    """The same for all variables with one array, such as a variable and its reshape."""
    shape: Shape

    @property
    def gradient(self) -> GradientKey:
        """Names the variable's gradient."""
        return self.identity, self.linked


@dataclass(eq=False)
class Operation:
    """One function of the graph."""

    function: Any
    name: str
    args: dict[str, Any]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    node: Node = field(init=False)
    """For XLA's rules. Its inputs are numbered from 0, and its outputs after them."""

    def __post_init__(self) -> None:
        count = len(self.inputs)
        self.node = Node(
            self.name,
            {key: value for key, value in self.args.items() if key != "inplace"},
            tuple(range(count)),
            (False,) * count,
            tuple(range(count, count + len(self.outputs))),
            tuple(port.shape for port in self.outputs),
        )

    @property
    def is_python(self) -> bool:
        """Whether it is a PythonFunction."""
        return bool(self.function.name == "Callback")

    @property
    def is_random(self) -> bool:
        """Whether it is one of nnabla's functions that draw random numbers."""
        return "seed" in self.args and not self.is_python

    @property
    def is_view(self) -> bool:
        """Whether it only gives its input's array another shape."""
        return self.name == "Reshape" and self.inputs[0].memory == self.outputs[0].memory

    @property
    def overwritten(self) -> tuple[Port, ...]:
        """The inputs that it changes."""
        return tuple(self.inputs[position] for position in self.node.overwritten())

    @property
    def written(self) -> set[int]:
        """All the memory that it changes."""
        ports = () if self.is_view else (*self.outputs, *self.overwritten)
        return {port.memory for port in ports}


class Graph:
    """Everything that some variables, the roots, depend on."""

    def __init__(self, roots: Sequence[nn.Variable]) -> None:
        self.roots = list(roots)
        orders = [_in_nnablas_order(root) for root in roots]
        functions = list(dict.fromkeys(function for order in orders for function in order))
        self._memory = _shared_memory(functions)
        recorded = {function: self._record(function) for function in functions}

        self.orders = [[part for each in order for part in recorded[each]] for order in orders]
        """For each root, the operations that its forward pass runs."""
        self.operations = [part for parts in recorded.values() for part in parts]
        self.leaves = [port for each in self.operations for port in each.inputs if not port.linked]
        self.leaf_memory = {port.memory for port in self.leaves}
        self.watched = [port for port in self.outputs() if self._script_can_read(port)]
        """The computed variables that are persistent, or that the script holds."""

    def outputs(self) -> Iterator[Port]:
        """Every variable that is computed."""
        return (port for operation in self.operations for port in operation.outputs)

    def _script_can_read(self, port: Port) -> bool:
        variable = port.fetch()
        # The count is of Python's Variables with this array: this one, and any of the script's.
        is_held = variable.get_number_of_references > 1 and port.memory not in self.leaf_memory
        return is_held or variable.persistent or variable in self.roots

    def _record(self, function: Any) -> list[Operation]:
        inputs = tuple(
            self._port(variable, partial(_input, function, index), variable.parent is not None)
            for index, variable in enumerate(function.inputs)
        )
        outputs = tuple(
            self._port(variable, partial(_output, function, index), linked=True)
            for index, variable in enumerate(function.outputs)
        )
        operation = Operation(function, function.info.type_name, function.args, inputs, outputs)
        if operation.name == "Dropout" and not operation.is_python:
            return self._draw_then_multiply(operation)
        return [operation]

    def _draw_then_multiply(self, dropout: Operation) -> list[Operation]:
        """nnabla's own dropout of ones is the mask, with the numbers that it would have drawn."""
        shape = dropout.inputs[0].shape
        ones = nn.Variable(shape, need_grad=False)
        ones.data.fill(1)
        mask = nn.Variable(shape, need_grad=False)
        ones_port = self._port(ones, lambda: ones, linked=False)
        mask_port = self._port(mask, lambda: mask, linked=False)
        return [
            Operation(dropout.function, "Dropout", dropout.args, (ones_port,), (mask_port,)),
            Operation(dropout.function, "Mul2", {}, (*dropout.inputs, mask_port), dropout.outputs),
        ]

    def _port(self, variable: nn.Variable, fetch: Callable[[], nn.Variable], linked: bool) -> Port:
        identity = hash(variable)
        return Port(fetch, identity, linked, self._memory.get(identity, identity), variable.shape)


def _input(function: Any, index: int) -> nn.Variable:
    return function.inputs[index]


def _output(function: Any, index: int) -> nn.Variable:
    return function.outputs[index]


def _in_nnablas_order(root: nn.Variable) -> list[Any]:
    """Depth first, from left to right. `visit` would recurse too deeply in a long sequence."""
    order = []
    seen = {root.parent}
    stack = [(root.parent, _parents(root.parent))]
    while stack:
        function, parents = stack[-1]
        unseen = next((parent for parent in parents if parent not in seen), None)
        if unseen is None:
            order.append(function)
            stack.pop()
        else:
            seen.add(unseen)
            stack.append((unseen, _parents(unseen)))
    return order


def _parents(function: Any) -> Iterator[Any]:
    parents = [variable.parent for variable in function.inputs]
    return (parent for parent in parents if parent is not None)


def _shared_memory(functions: Iterable[Any]) -> dict[int, int]:
    """For each variable whose array others use too, the identity of one of those variables.

    nnabla does not show which they are. But it counts the Variables that refer to each array, so
    one more reference to a variable raises the count of all that share its array.
    """
    variables = {hash(v): v for each in functions for v in (*each.inputs, *each.outputs)}
    counts = {key: v.get_number_of_references for key, v in variables.items()}
    undecided = {key for key, count in counts.items() if count > 1}
    memory = {}
    while undecided:
        first = undecided.pop()
        reference = variables[first].get_unlinked_variable()
        same = {key for key in undecided if variables[key].get_number_of_references > counts[key]}
        del reference
        memory.update(dict.fromkeys(same, first))
        undecided -= same
    return memory


def refresh_need_grad(graph: Graph) -> None:
    """Pass changes of `need_grad` down the graph, as nnabla's own forward pass does."""
    for operation in graph.operations:
        inherited = any(variable.need_grad for variable in operation.function.inputs)
        for port in operation.outputs:
            variable = port.fetch()
            if variable.need_grad != inherited and variable.parent is not None:
                _inherit_need_grad(variable, inherited)


def _inherit_need_grad(variable: nn.Variable, inherited: bool) -> None:
    """A flag that the user has set stays. Only a forward pass can tell whether it is one."""
    parent = variable.parent
    with nn.auto_forward(False):
        stand_in = F.identity(nn.Variable((), need_grad=inherited))
        variable.parent = stand_in.parent
        try:
            F.sink(variable).forward()
        finally:
            variable.parent = parent


def reached_by_gradient(
    operations: Sequence[Operation], start: Iterable[GradientKey]
) -> Iterator[tuple[Operation, list[Port | None]]]:
    """The operations that a backward pass runs, each with the inputs to which it adds."""
    reached = set(start)
    for operation in reversed(operations):
        if any(port.gradient in reached for port in operation.outputs):
            targets = [port if port.fetch().need_grad else None for port in operation.inputs]
            if any(targets):
                reached.update(port.gradient for port in targets if port is not None)
                yield operation, targets
