"""A function that nnabla runs itself, on the variables of the user's graph."""

from __future__ import annotations

from nnabla_core.engine.acceleration.gradients import BackwardPass
from nnabla_core.engine.acceleration.graph import Operation


class NativeStage:
    """One function. It is the user's own object, so it keeps its state and its seed."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._inputs = [port.fetch() for port in operation.inputs]
        self._outputs = [port.fetch() for port in operation.outputs]

    def forward(self) -> None:
        """Compute the outputs."""
        self._operation.function.forward(self._inputs, self._outputs)

    def backward(self, backward_pass: BackwardPass) -> None:
        """Add to the gradients of the inputs, if a gradient has reached an output."""
        operation = self._operation
        if not any(port.gradient in backward_pass.reached for port in operation.outputs):
            return
        if not any(variable.need_grad for variable in self._inputs):
            return
        for port, variable in zip(operation.outputs, self._outputs):
            backward_pass.reach(port.gradient, variable)
        for port, variable in zip(operation.inputs, self._inputs):
            if variable.need_grad and operation.name == "Sink":  # it may pass on the user's `.g`
                backward_pass.reached.add(port.gradient)
            elif variable.need_grad:
                backward_pass.reach(port.gradient, variable)
        accumulate = [
            not variable.grad.zeroing or self._inputs.count(variable) > 1
            for variable in self._inputs
        ]
        operation.function.backward(self._inputs, self._outputs, accumulate)
