"""Turn nnabla functions into numbered nodes, and sort the graph's leaves by what they are."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import nnabla as nn
import nnabla.function
import numpy as np
from nnabla._dropout_workaround import _get_dropout_mask

from nnabla_core.engine.arrays import has_data, read_array
from nnabla_core.engine.program import Node, Shape
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.errors import GraphError
from nnabla_core.graph.need_grad import need_grad_was_cleared
from nnabla_core.graph.origins import origin_of
from nnabla_core.graph.step import Step


class Recorder:
    """Numbers a step's variables as it meets them. A leaf is an input, state or a constant."""

    def __init__(self, step: Step, state_names: Mapping[nn.Variable, str]) -> None:
        self.nodes: list[Node] = []
        self.numbers: dict[nn.Variable, int] = {}
        self.computed: set[nn.Variable] = set()
        self.state: dict[str, int] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.constant_variables: list[nn.Variable] = []
        self.leaves: list[nn.Variable] = []
        """Each use of a leaf. Unlinked copies are equal, but each has its own need_grad."""
        self.stale_reads: list[tuple[Node, Node]] = []
        """(a node whose gradient needs a variable's contents, the later assign to it)."""
        self._step = step
        self._state_names = state_names
        self._new_number = itertools.count().__next__
        self._needs_grad: dict[nn.Variable, bool] = {}
        self._recorded: dict[Any, Node] = {}
        self._aliases: dict[int, dict[int, Shape]] = {}
        for name, variable in step.inputs.items():
            if variable.parent is not None or variable in self.numbers or variable in state_names:
                raise self.error(f"input '{name}' must be an nn.Variable(shape) of its own")
            self._number(variable)

    def add(self, function: Any) -> None:
        """Record a function. Those that compute its inputs must have been added."""
        inputs = function.inputs
        outputs = function.outputs
        name = _name_of(function)
        args = dict(function.info.args or {})
        shares_memory = args.pop("inplace", False) and name == "Reshape"
        if args.get("seed") == -1:
            del args["seed"]
        if name == "Dropout":  # nn.grad reads the mask through a variable with no parent
            outputs.append(_get_dropout_mask(inputs[0]))
        if name.endswith("BatchNormalization"):
            self._check_statistics(function)

        stopped = tuple(self._stops_gradient(variable) for variable in inputs)
        if name == "ScatterNd" and len(inputs) == 3 and not _was_replaced(inputs[2]):
            stopped = (*stopped[:2], True)  # nnabla gives `out` a gradient only in y[...] = v
        input_numbers = tuple(self.value(variable, function) for variable in inputs)
        for variable in outputs:
            if self.numbers.get(variable) in self.constants:
                raise self.error(
                    f"an unlinked copy of the result of {described(function)} is read before "
                    "that result is computed. Use detach(h) for h.get_unlinked_variable()"
                )
            self._needs_grad[variable] = _needs_grad(variable, function, not all(stopped))
        self.computed.update(outputs)
        output_numbers = tuple(self._new_number() for _ in outputs)
        self.numbers.update(zip(outputs, output_numbers))
        shapes = tuple(variable.shape for variable in outputs)
        node = Node(name, args, input_numbers, stopped, output_numbers, shapes, origin_of(function))
        self.nodes.append(node)

        if shares_memory:
            group = self._aliases.setdefault(input_numbers[0], {input_numbers[0]: inputs[0].shape})
            group[output_numbers[0]] = shapes[0]
            self._aliases[output_numbers[0]] = group
        if name == "Assign":
            self._note_stale_reads(node)
        for number in node.overwritten():
            self._overwrite_aliases(number)
        self._recorded[function] = node

    def value(self, variable: nn.Variable, reader: Any = None) -> int:
        """The number of a variable that the function `reader`, or else the step itself, uses."""
        if variable in self.numbers:
            return self.numbers[variable]
        if _was_replaced(variable):
            parent = variable.parent
            position = [output.parent == parent for output in parent.outputs].index(False)
            return self._recorded[parent].outputs[position]
        number = self._number(variable)
        if variable in self._state_names:
            self.state[self._state_names[variable]] = number
            return number
        use = "" if reader is None else f", which {described(reader)} reads,"
        if not has_data(variable):
            raise self.error(
                f"a variable of shape {variable.shape}{use} is missing from its inputs. "
                + _remedy_for_missing(variable)
            )
        if variable.need_grad:
            raise self.error(f"parameter '{variable.name}' is in none of the engine's scopes{use}")
        self.constants[number] = read_array(variable)
        self.constant_variables.append(variable)
        return number

    def error(self, problem: str) -> GraphError:
        """An error that names the step."""
        return GraphError(f"Step '{self._step.name}': {problem.rstrip(',')}.")

    def _number(self, variable: nn.Variable) -> int:
        if variable not in self.numbers:
            self.numbers[variable] = self._new_number()
        return self.numbers[variable]

    def _stops_gradient(self, variable: nn.Variable) -> bool:
        if variable not in self.computed:
            self.leaves.append(variable)
            return not variable.need_grad
        is_unlinked = variable.parent is None
        return is_unlinked or not self._needs_grad[variable]

    def _check_statistics(self, function: Any) -> None:
        """With mean=None, nnabla gives batch norm empty variables for its running statistics."""
        inputs = function.inputs
        is_plain = function.info.type_name == "BatchNormalization"
        for variable in inputs[-2:] if is_plain else inputs[3:5]:
            if variable in self.numbers or variable in self._state_names or has_data(variable):
                continue
            if not function.info.args["batch_stat"]:
                raise self.error(
                    f"{described(function)} has no running mean and variance to normalise by. "
                    "Use PF.batch_normalization, give them values, or set batch_stat=True"
                )
            self.constants[self._number(variable)] = np.zeros(variable.shape, np.float32)

    def _note_stale_reads(self, assign: Node) -> None:
        changed = self._aliases.get(assign.inputs[0], assign.inputs[:1])
        for function, node in self._recorded.items():
            read = [j for j, number in enumerate(node.inputs) if number in changed]
            flowing = [i for i, stopped in enumerate(node.stopped) if not stopped] if read else []
            if any(function.grad_depends_input_data(i, j) for i in flowing for j in read):
                self.stale_reads.append((node, assign))

    def _overwrite_aliases(self, changed: int) -> None:
        """A reshape shares its input's memory, so a write to either one changes the other."""
        for alias, shape in self._aliases.get(changed, {}).items():
            if alias != changed:
                reshaped = self._new_number()
                result = self._new_number()
                self.nodes += [
                    Node("Reshape", {"shape": shape}, (changed,), (True,), (reshaped,), (shape,)),
                    Node("Assign", {}, (alias, reshaped), (False, True), (result,), (shape,)),
                ]


def described(function: Any) -> str:
    """A function's type, with the line that built it."""
    origin = origin_of(function)
    return function.info.type_name + (f" (built at {origin})" if origin else "")


def _was_replaced(variable: nn.Variable) -> bool:
    """Whether this is the `y` from before a `y[...] = v`. Its function lists the later `y`."""
    return variable.parent is not None and variable not in variable.parent.outputs


def _name_of(function: Any) -> str:
    name = str(function.info.type_name)
    is_python = function.name == "Callback"
    if is_python and hasattr(nnabla.function, name) and not has_user_rule(name):
        return f"PythonFunction {name}"  # or it would get the rule of nnabla's function
    return name


def _needs_grad(output: nn.Variable, function: Any, an_input_does: bool) -> bool:
    """What the output's need_grad will be during nnabla's next forward pass."""
    flag_is_out_of_date = an_input_does and not function.need_grad
    if flag_is_out_of_date and not output.need_grad and output.parent is not None:
        return not need_grad_was_cleared(output)
    return bool(output.need_grad)


def _remedy_for_missing(variable: nn.Variable) -> str:
    if variable.shape == ():
        return "If it was made by nn.Variable() without a shape, give it one, and name it there"
    return (
        "Name it there, or give it a value. If it is an unlinked copy of another step's result, "
        "make that an output of the other step and an input of this one"
    )
