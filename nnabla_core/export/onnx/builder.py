"""An ONNX graph under construction, and the table of rules that write nnabla's functions into it.

A rule takes the call, the input tensors and the function's arguments by name. As in nnabla,
every tensor between two rules is float32, indices and truth values too.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nnabla_core.engine.program import Node
from nnabla_core.errors import GraphError
from nnabla_core.export.onnx.free_batch import Batched, Length

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Tensor:
    """A value in the graph. Arithmetic on it adds nodes, with NumPy's broadcasting."""

    graph: OnnxGraph
    name: str
    shape: tuple[Length, ...] = ()
    """Known for the inputs of a rule, and not for what the rule computes from them."""

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def op(self, kind: str, *others: Any, **attributes: Any) -> Tensor:
        """The ONNX operator `kind` on this tensor and others."""
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, dtype: Any) -> Tensor:
        """The same numbers in a NumPy type."""
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, shape: Sequence[Length]) -> Tensor:
        """The same numbers in another shape."""
        if sum(isinstance(length, Batched) for length in shape) == 1:
            # Runtimes infer more about shapes from -1 than from a computed length.
            shape = [-1 if isinstance(length, Batched) else length for length in shape]
        return self.op("Reshape", self.graph.integers(shape))

    def mean(self, axes: Sequence[int]) -> Tensor:
        """The mean along axes, which stay with length 1."""
        return self.op("ReduceMean", axes=list(axes), keepdims=1)

    def __add__(self, other: Any) -> Tensor:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.op("Div", other)


class OnnxGraph:
    """The nodes and weights so far. The batch size is the first axis of `batch_input`."""

    def __init__(self, batch_input: str) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self._batch_input = Tensor(self, batch_input)
        self._numbers = itertools.count()

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add an operator with one output. An input is a tensor, or numbers taken as float32."""
        return self.ops(kind, inputs, 1, **attributes)[0]

    def ops(self, kind: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[Tensor]:
        """Add an operator with `count` outputs."""
        given = [x if isinstance(x, Tensor) else self.constant(x) for x in inputs]
        outputs = [self._new_tensor(kind) for _ in range(count)]
        node = helper.make_node(
            kind, [x.name for x in given], [y.name for y in outputs], **attributes
        )
        self.nodes.append(node)
        return outputs

    def constant(self, value: Any, dtype: Any = np.float32) -> Tensor:
        """Add fixed numbers."""
        tensor = self._new_tensor("constant")
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), tensor.name))
        return tensor

    def integers(self, values: Sequence[Length]) -> Tensor:
        """An int64 vector, computed from the batch size where it depends on that."""
        per_row = [n.per_row if isinstance(n, Batched) else 0 for n in values]
        extra = self.constant([n.extra if isinstance(n, Batched) else n for n in values], np.int64)
        if not any(per_row):
            return extra
        batch = self._batch_input.op("Shape", start=0, end=1)
        return batch * self.constant(per_row, np.int64) + extra

    def name_output(self, tensor: Tensor, name: str) -> None:
        """Make a tensor available under this name."""
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))

    def _new_tensor(self, kind: str) -> Tensor:
        return Tensor(self, f"{kind}:{next(self._numbers)}")


class OnnxCall(NamedTuple):
    """One use of an nnabla function, which a rule writes into the graph."""

    graph: OnnxGraph
    node: Node

    @property
    def shape(self) -> tuple[Length, ...]:
        """The shape of the function's first output."""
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
