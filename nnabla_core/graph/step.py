"""The unit of work that an engine runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import nnabla as nn
import nnabla.functions as F

from nnabla_core.errors import GraphError

if TYPE_CHECKING:
    from nnabla_core.optimizers import Solver


@dataclass(frozen=True)
class Step:
    """One forward pass, then optionally a solver update, then the assigns.

    Outputs and the assigned values all come from that one pass, before the update.
    If the loss or its gradient is not finite, the step changes no state and is counted.
    """

    name: str
    inputs: Mapping[str, nn.Variable] = field(default_factory=dict)
    outputs: Mapping[str, nn.Variable] = field(default_factory=dict)
    loss: nn.Variable | None = None
    solver: Solver | None = None
    assigns: Sequence[nn.Variable] = ()
    """Results of F.assign, `assign_all` or `move_toward`."""
    every: int = 1
    """The step runs on the iterations that are multiples of this."""
    parts: int = 1
    """Gradient accumulation. Each input, unless a scalar, is given with this many times its
    variable's rows. The gradient, the outputs and the assigned values are means over the parts."""
    recompute: bool = False
    """On XLA, keep few activations and compute the others again in the backward pass."""

    def __post_init__(self) -> None:
        if (self.loss is None) != (self.solver is None):
            raise GraphError(f"Step '{self.name}' needs both a loss and a solver, or neither.")
        if self.loss is not None and self.loss.size != 1:
            raise GraphError(
                f"The loss of step '{self.name}' has shape {self.loss.shape}: take its mean."
            )
        if self.every < 1:
            raise GraphError(f"Step '{self.name}' has every={self.every}: use 1 or more.")
        if self.parts < 1 or (self.parts > 1 and self.loss is None):
            raise GraphError(
                f"Step '{self.name}' has parts={self.parts}: use 1, or more with a loss."
            )

    def assignments(self) -> list[tuple[nn.Variable, nn.Variable]]:
        """(variable, new value) for each F.assign in `assigns`."""
        found = []
        for root in self.assigns:
            members = root.parent.inputs if _made_by(root, "Sink") else [root]
            assigns = [
                _through_reshapes(*v.parent.inputs) for v in members if _made_by(v, "Assign")
            ]
            if not assigns:
                raise GraphError(f"An entry in the assigns of step '{self.name}' has no F.assign.")
            found += assigns
        return found


def _through_reshapes(old: nn.Variable, new: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
    """A reshape shares its input's memory, so an assign to it is an assign to that input."""
    while _made_by(old, "Reshape") and old.parent.info.args["inplace"]:
        old = old.parent.inputs[0]
    return old, new if new.shape == old.shape else F.reshape(new, old.shape)


def _made_by(variable: nn.Variable, function: str) -> bool:
    return variable.parent is not None and variable.parent.info.type_name == function
