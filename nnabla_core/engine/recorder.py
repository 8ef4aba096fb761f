"""The recorder, which reads nnabla graphs for steps, `accelerate` and exports alike.

A `Recording` lists a graph's functions in nnabla's order, with the variables that they read and
write, and knows which of those share memory. A `Numbering` turns any stretch of it into plain
nodes. `capture` makes a step's Program from these, and `acceleration` makes Segments.
"""

from __future__ import annotations

import gc
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakSet

import nnabla as nn
import nnabla.function
import nnabla.functions as F
from nnabla._dropout_workaround import _get_dropout_mask

from nnabla_core.engine.program import Node, Shape
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.variables import GraphWatch
from nnabla_core.graph.functions import functions_of, origin_of, original_of

GradientKey = tuple[int, bool]

# nnabla counts the Python Variables that refer to each array. That count is the only sign of
# which variables share an array, and of which ones a script holds. Threads would disturb it.
_COUNTING = threading.RLock()
_PORTS: WeakSet[Port] = WeakSet()


@dataclass(frozen=True, eq=False)
class Port:
    """A variable, as the graph's functions read or write it."""

    variable: nn.Variable
    """A Python object that no other port, and no script, holds."""
    identity: int
    """The same for a variable and its unlinked twins."""
    linked: bool
    """Whether a function computes the variable. If not, it is a leaf, and its gradient adds up."""
    memory: int
    """The same for all variables with one array, such as a variable and its reshape."""
    shape: Shape

    @property
    def gradient(self) -> GradientKey:
        """Names the variable's gradient."""
        return self.identity, self.linked


@dataclass(frozen=True, eq=False)
class Operation:
    """One function of a graph."""

    function: Any
    name: str
    args: dict[str, Any]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __str__(self) -> str:
        return str(self.node)

    @cached_property
    def node(self) -> Node:
        """The function as plain data, with its inputs numbered from 0 and its outputs after."""
        args = {key: value for key, value in self.args.items() if key != "inplace"}
        if args.get("seed") == -1:
            del args["seed"]
        count = len(self.inputs)
        inputs = tuple(range(count))
        outputs = tuple(range(count, count + len(self.outputs)))
        shapes = tuple(port.shape for port in self.outputs)
        origin = origin_of(self.function)
        return Node(self.name, args, inputs, (False,) * count, outputs, shapes, origin)

    @property
    def is_python(self) -> bool:
        """Whether the function is a PythonFunction."""
        return bool(self.function.name == "Callback")

    @property
    def is_random(self) -> bool:
        """Whether the function is one of nnabla's that draw random numbers."""
        return "seed" in self.args and not self.is_python

    @property
    def is_view(self) -> bool:
        """Whether the function's output is only another view of its input's array."""
        is_of_that_kind = self.name in ("Reshape", "Unlink")
        return is_of_that_kind and self.inputs[0].memory == self.outputs[0].memory

    @property
    def overwritten(self) -> tuple[Port, ...]:
        """The inputs that the function changes in place."""
        return tuple(self.inputs[position] for position in self.node.overwritten())

    @property
    def written(self) -> dict[int, Port]:
        """Each memory that the function changes, and the variable through which it does."""
        ports = () if self.is_view else (*self.overwritten, *self.outputs)
        return {port.memory: port for port in ports}


class Recording:
    """Everything that some variables, the roots, depend on."""

    def __init__(self, roots: Sequence[nn.Variable]) -> None:
        self.ports: list[Port] = []
        self._computed: dict[int, Port] = {}
        with _COUNTING, nn.auto_forward(False):
            functions = functions_of(*roots)
            sink = F.sink(*roots).parent  # its inputs are the roots, as new Python objects
            self._memory = _shared_memory([*functions, sink])
            self._operations = {function: self._operation(function) for function in functions}
            self.roots = [self._input(variable) for variable in sink.inputs]
        self.operations = list(self._operations.values())
        self.refresh_need_grad()

    def operations_for(self, root: Port) -> list[Operation]:
        """The operations that the forward pass of one root runs, in order."""
        return [self._operations[function] for function in functions_of(root.variable)]

    def refresh_need_grad(self) -> None:
        """Pass changes of `need_grad` down the graph, as nnabla's next forward pass would.

        It also starts a new `watch`, which notices later changes.
        """
        for operation in self.operations:
            inherited = any(port.variable.need_grad for port in operation.inputs)
            for port in operation.outputs:
                if port.variable.need_grad != inherited and port.variable.parent is not None:
                    _inherit_need_grad(port.variable, inherited)
        self.watch = GraphWatch(port.variable for port in self.ports)

    def memory_in_use_elsewhere(self) -> set[int]:
        """The memory that the script can read: through its Variables, or another graph's leaves."""
        with _COUNTING:
            _leaves = _leaves_of_all_graphs(skipped={id(port.variable) for port in list(_PORTS)})
            return self.memory_held()

    def memory_held(self) -> set[int]:
        """The memory for which Variables exist, besides those of recordings."""
        with _COUNTING:
            identities = [hash(port.variable) for port in list(_PORTS)]
            ours = Counter(self._memory.get(identity, identity) for identity in identities)
            counts = {port.memory: port.variable.get_number_of_references for port in self.ports}
        return {memory for memory, count in counts.items() if count > ours[memory]}

    def _operation(self, function: Any) -> Operation:
        outputs = function.outputs
        original = original_of(function)
        if original is not None:
            function = F.identity(original).parent
        name = _name_of(function)
        if name == "Dropout":  # nn.grad reads the mask, through a variable with no parent
            outputs.append(_mask_of(function))
        inputs = tuple(self._input(variable) for variable in function.inputs)
        results = tuple(self._port(variable, linked=True) for variable in outputs)
        self._computed.update((port.identity, port) for port in results)
        return Operation(function, name, dict(function.info.args or {}), inputs, results)

    def _input(self, variable: nn.Variable) -> Port:
        """Each use of a leaf has its own port: unlinked twins are equal, but for `need_grad`."""
        linked = variable.parent is not None
        if linked and hash(variable) in self._computed:
            return self._computed[hash(variable)]
        return self._port(variable, linked)

    def _port(self, variable: nn.Variable, linked: bool) -> Port:
        identity = hash(variable)
        memory = self._memory.get(identity, identity)
        port = Port(variable, identity, linked, memory, variable.shape)
        self.ports.append(port)
        _PORTS.add(port)
        return port


class Numbering:
    """Operations as nodes, whose values are numbered. A variable keeps its number when assigned."""

    def __init__(self, operations: Iterable[Operation], first: Iterable[Port] = ()) -> None:
        """The variables of `first` are read before any operation."""
        self.nodes: list[Node] = []
        self.positions: dict[Operation, int] = {}
        """Where each operation's node is. Other nodes keep shared memory consistent."""
        self.sources: dict[int, Port] = {}
        """The values that come from outside the operations, by number."""
        self.computed: set[int] = set()
        """The identities of the operations' outputs."""
        self.written: dict[int, Port] = {}
        """Each memory that the operations change, and the variable that last changed it."""
        self._new_number = itertools.count().__next__
        self._numbers: dict[int, int] = {}
        self._sharing: dict[int, dict[int, Port]] = {}
        """For each memory, the variables in it that have numbers, by identity."""
        self._latest: dict[int, Port] = {}
        """For each memory, the variable that last changed it or viewed it."""
        for port in first:
            self.number(port)
        for operation in operations:
            self._add(operation)

    def number(self, port: Port) -> int:
        """The number of the value that a variable has after the operations so far."""
        if port.identity not in self._numbers:
            # In `y[...] = v`, the earlier y is linked, but its function lists only the later y.
            if port.memory in (self._latest if port.linked else self.written):
                self._enter(port, self._reshaped(self._latest[port.memory], port))
            else:
                self.sources[self._enter(port, self._new_number())] = port
        return self._numbers[port.identity]

    def _add(self, operation: Operation) -> None:
        inputs = tuple(map(self.number, operation.inputs))
        stopped = [self._stops_gradient(port) for port in operation.inputs]
        if operation.name == "ScatterNd" and len(inputs) == 3:
            out = operation.inputs[2]  # nnabla gives it a gradient only in y[...] = v
            stopped[2] |= not out.linked or out.identity in self.computed
        outputs = tuple(self._enter(port, self._new_number()) for port in operation.outputs)
        self.positions[operation] = len(self.nodes)
        node = replace(operation.node, inputs=inputs, stopped=tuple(stopped), outputs=outputs)
        self.nodes.append(node)

        written = operation.written
        self.computed.update(port.identity for port in operation.outputs)
        self.written.update(written)
        self._latest.update({port.memory: port for port in operation.outputs} | written)
        for memory, changed in written.items():
            for other in self._sharing[memory].values():
                if other.identity != changed.identity:
                    self._assign(other, self._reshaped(changed, other))

    def _stops_gradient(self, port: Port) -> bool:
        is_unlinked_twin = not port.linked and port.identity in self.computed
        return is_unlinked_twin or not port.variable.need_grad

    def _enter(self, port: Port, number: int) -> int:
        self._numbers[port.identity] = number
        self._sharing.setdefault(port.memory, {})[port.identity] = port
        return number

    def _reshaped(self, source: Port, like: Port) -> int:
        """The value of `source`, as another variable in the same memory sees it."""
        inputs = (self._numbers[source.identity],)
        args = {"shape": like.shape}
        result = self._new_number()
        self.nodes.append(
            Node("Reshape", args, inputs, (not like.linked,), (result,), (like.shape,))
        )
        return result

    def _assign(self, target: Port, value: int) -> None:
        inputs = (self._numbers[target.identity], value)
        outputs = (self._new_number(),)
        self.nodes.append(Node("Assign", {}, inputs, (False, True), outputs, (target.shape,)))


def reached_by_gradient(
    operations: Sequence[Operation], start: Iterable[GradientKey]
) -> Iterator[tuple[Operation, list[Port | None]]]:
    """The operations that a backward pass runs, each with the inputs to which it adds."""
    reached = set(start)
    for operation in reversed(operations):
        if any(port.gradient in reached for port in operation.outputs):
            targets = [port if port.variable.need_grad else None for port in operation.inputs]
            if any(targets):
                reached.update(port.gradient for port in targets if port is not None)
                yield operation, targets


def spoiled_gradients(
    operations: Sequence[Operation], *roots: Port
) -> Iterator[tuple[Operation, Operation]]:
    """(an operation, a later one that overwrites what its share of a root's gradient needs).

    nnabla's backward pass reads what is in memory by then, and XLA's what the forward pass read.
    """
    reached = dict(reached_by_gradient(operations, [root.gradient for root in roots]))
    writers: dict[int, Operation] = {}
    for operation in reversed(operations):
        varied = [index for index, target in enumerate(reached.get(operation, ())) if target]
        sides = [
            (operation.inputs, operation.function.grad_depends_input_data),
            (operation.outputs, operation.function.grad_depends_output_data),
        ]
        for ports, is_needed in sides:
            for position, port in enumerate(ports):
                is_lost = port.memory in writers and port not in operation.overwritten
                if is_lost and any(is_needed(index, position) for index in varied):
                    yield operation, writers[port.memory]
        writers.update(dict.fromkeys(operation.written, operation))


def new_leaf(like: Port) -> Port:
    """A variable of the same shape that is in no graph, and needs no gradient."""
    variable = nn.Variable(like.shape, need_grad=False)
    return Port(variable, hash(variable), False, hash(variable), like.shape)


def share_an_array(first: nn.Variable, second: nn.Variable) -> bool:
    """Whether one more reference to the first variable raises the second's count."""
    with _COUNTING:
        count = second.get_number_of_references
        _reference = first.get_unlinked_variable()
        return bool(second.get_number_of_references > count)


def _shared_memory(functions: Sequence[Any]) -> dict[int, int]:
    """From each variable's identity to the identity of the first variable with its array."""
    variables = {hash(v): v for each in functions for v in (*each.inputs, *each.outputs)}
    reshapes = [each for each in functions if each.name == "Reshape" and each.inplace_data(0)]
    viewed = {hash(each.outputs[0]): hash(each.inputs[0]) for each in reshapes}
    counts = {key: variable.get_number_of_references for key, variable in variables.items()}
    memory: dict[int, int] = {}
    # One more reference to the first variable of an array raises the count of all the others.
    owners: dict[int, nn.Variable] = {}
    for key, variable in variables.items():
        if viewed.get(key) in memory:
            memory[key] = memory[viewed[key]]
        elif variable.get_number_of_references > counts[key]:
            memory[key] = next((k for k, v in owners.items() if share_an_array(v, variable)), key)
        else:
            memory[key] = key
            owners[key] = variable.get_unlinked_variable()
    return memory


def _leaves_of_all_graphs(skipped: set[int]) -> list[nn.Variable]:
    """The leaves below every living Python Variable. While this list lives, nnabla counts them."""
    living = [each for each in gc.get_objects() if type(each) is nn.Variable]
    roots = [variable for variable in living if id(variable) not in skipped]
    return [v for function in functions_of(*roots) for v in function.inputs if v.parent is None]


def _inherit_need_grad(variable: nn.Variable, inherited: bool) -> None:
    """Give a variable its inputs' `need_grad`, unless the user has set its own.

    Only a forward pass can tell which is the case, so the variable takes part in a tiny one.
    """
    parent = variable.parent
    with nn.auto_forward(False):
        stand_in = F.identity(nn.Variable((), need_grad=inherited))
        variable.parent = stand_in.parent
        try:
            F.sink(variable).forward()
        finally:
            variable.parent = parent


def _name_of(function: Any) -> str:
    name = str(function.info.type_name)
    is_python = function.name == "Callback"
    if is_python and hasattr(nnabla.function, name) and not has_user_rule(name):
        return f"the PythonFunction {name}"  # or it would get the rule of nnabla's function
    return name


def _mask_of(dropout: Any) -> nn.Variable:
    try:
        return _get_dropout_mask(dropout.inputs[0])
    except RuntimeError:  # its input was rewired, and nnabla has yet to set it up again
        dropout.setup(dropout.inputs, dropout.outputs)
        return _get_dropout_mask(dropout.inputs[0])
