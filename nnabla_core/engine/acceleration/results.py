"""The Variables that `accelerate` returns, and the PythonFunctions behind them.

Each result has a function of its own, so nnabla calls just those that the script asks for. With
several results, one more function precedes them all. nnabla runs it first in every forward pass,
and last in every backward pass, which tells where a pass begins and ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import nnabla as nn
import numpy as np
from nnabla.function import PythonFunction

from nnabla_core.engine.acceleration import originals  # noqa: F401  (it adapts nnabla's tools)
from nnabla_core.engine.acceleration.checking import Check
from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.hooks import outputs_unnoticed
from nnabla_core.engine.acceleration.passes import Passes
from nnabla_core.engine.variables import copy_array, read_array
from nnabla_core.graph.functions import ACCELERATED, RESULT_FUNCTIONS


def make_results(
    graph: AcceleratedGraph, roots: Sequence[nn.Variable], check: bool
) -> list[nn.Variable]:
    """A Variable for each of the graph's roots."""
    bridge = _Bridge(Passes(graph, Check() if check else None), roots)
    before = []
    if len(roots) > 1:
        before = [_Pass(bridge)(nn.Variable((), need_grad=True)).apply(recompute=False)]
    results = []
    for index, root in enumerate(roots):
        function = _Result(bridge, index)
        result = function(bridge.anchors[index], *before)
        RESULT_FUNCTIONS[hash(result.parent)] = function
        result.apply(name=root.name, persistent=root.persistent, need_grad=root.need_grad)
        result.recompute = False  # or a backward pass could repeat the forward pass
        result.grad = root.grad  # where unlinked twins of either leave their gradients
        if root.data.modification_count:
            copy_array(root.data, result.data)
        bridge.data.append(result.data)
        results.append(result)
    return results


class _Bridge:
    """Carries data, gradients and `need_grad` between the results and the graph's own roots."""

    def __init__(self, passes: Passes, roots: Sequence[nn.Variable]) -> None:
        self._graph = passes.graph
        self._passes = passes
        self.roots = list(roots)
        self.data: list[nn.NdArray] = []
        self.anchors = [nn.Variable((), need_grad=True) for _ in self.roots]
        """Each result's own input, which leads to it. A reference to a result would be a cycle."""
        self._flags = [root.need_grad for root in self.roots]
        self._recording = passes.graph.recording
        self._gradients: dict[int, np.ndarray] = {}

    def begin_forward(self) -> None:
        """Start a forward pass."""
        self._passes.begin_forward()
        self._share_need_grad()
        self._gradients = {}

    def forward(self, index: int, data: nn.NdArray) -> None:
        """Compute one result into `data`, and the results on the way to it."""
        self.data[index] = data
        self._passes.forward([index])
        for each in self._graph.computed_with[index]:
            if self.data[each].shape == self.roots[each].shape:
                copy_array(self.roots[each].data, self.data[each])

    def note_gradient(self, index: int, gradient: nn.NdArray) -> None:
        """Keep the gradient that has reached one result."""
        self._gradients[index] = read_array(gradient)

    def backward(self) -> None:
        """Run the backward pass from all the gradients that were noted."""
        self._share_need_grad()
        gradients = self._gradients
        self._gradients = {}
        self._passes.backward(gradients)

    def _share_need_grad(self) -> None:
        for outer, computed in enumerate(self._graph.computed_with):
            for index in computed:
                if index != outer:  # other results are computed from this one
                    self._take_flag(index)
        recording = self._graph.recording
        if not self._graph.follow_flags() and recording is self._recording:
            return
        self._recording = recording
        for index, root in enumerate(self.roots):
            self._take_flag(index)
            self._flags[index] = root.need_grad
            for result in self._result(index):
                result.apply(need_grad=root.need_grad, grad=root.grad)  # new, if it was rewired

    def _take_flag(self, index: int) -> None:
        """If the script has set `need_grad` on a result, it means the root too."""
        for result in self._result(index):
            if result.need_grad != self._flags[index]:
                self._flags[index] = result.need_grad
                self.roots[index].need_grad = result.need_grad

    def _result(self, index: int) -> list[nn.Variable]:
        """The result for one root, or nothing once the script has dropped it."""
        return [outputs_unnoticed(each)[0] for each in self.anchors[index].function_references]


class _BridgeFunction(PythonFunction):
    """A function with one output, whose backward pass reads nothing of nnabla's."""

    name = ACCELERATED

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def min_outputs(self) -> int:
        return 1

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return True  # nnabla asks on every pass, and stops asking at the first yes

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return True


class _Pass(_BridgeFunction):
    """Precedes all the results."""

    def setup_impl(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0].reset_shape((), True)

    def forward_impl(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._bridge.begin_forward()

    def backward_impl(self, *_: Any) -> None:
        self._bridge.backward()


class _Result(_BridgeFunction):
    """Gives one result. If there is no other, it does the work of `_Pass` too."""

    def __init__(self, bridge: _Bridge, index: int) -> None:
        super().__init__(bridge)
        self._index = index
        self.original = bridge.roots[index]
        self._is_alone = len(bridge.roots) == 1

    def setup_impl(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0].reset_shape(self.original.shape, True)

    def forward_impl(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if self._is_alone:
            self._bridge.begin_forward()
        self._bridge.forward(self._index, outputs[0].data)
        if outputs[0].shape != self.original.shape:  # it depends on the data
            self.setup_impl(inputs, outputs)
            copy_array(self.original.data, outputs[0].data)

    def backward_impl(self, inputs: Sequence[Any], outputs: Sequence[Any], *_: Any) -> None:
        self._bridge.note_gradient(self._index, outputs[0].grad)
        if self._is_alone:
            self._bridge.backward()
