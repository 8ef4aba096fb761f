"""A solver's update of one shape of parameter, as an nnabla graph."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.engine.program import SLOT, Shape
from nnabla_core.errors import GraphError
from nnabla_core.graph.step import Step
from nnabla_core.optimizers import OPTIMIZERS, Solver

_RESERVED_SLOTS = ("counts", "loss_scale")  # other state that is kept under solver/


def initial_slots(solver: Solver, shape: Shape) -> dict[str, np.ndarray]:
    """The optimiser's first state for a parameter of this shape."""
    optimizer = OPTIMIZERS.build(solver.optimizer)
    slots = optimizer.initial_state(shape)
    for name in slots:
        if not name.isidentifier() or name in _RESERVED_SLOTS:
            raise GraphError(
                f"{type(optimizer).__name__} calls part of its state '{name}'. "
                f"Choose an identifier other than {' and '.join(_RESERVED_SLOTS)}."
            )
    return {name: np.asarray(value, np.float32) for name, value in slots.items()}


class UpdateGraph:
    """Weight decay and the optimiser, built on variables that stand for any such parameter."""

    def __init__(self, solver: Solver, shape: Shape) -> None:
        slots = initial_slots(solver, shape)
        self.rate = nn.Variable((1,) * len(shape))
        self.count = nn.Variable((1,) * len(shape))
        self.state = {"parameter": nn.Variable(shape), "gradient": nn.Variable(shape)}
        self.state.update({SLOT + name: nn.Variable(first.shape) for name, first in slots.items()})

        # The nnabla engine points the state at one parameter's arrays after another. A reshape
        # in the optimiser would keep hold of the first, so it is given copies.
        copies = {name: F.identity(variable) for name, variable in self.state.items()}
        parameter = copies["parameter"]
        gradient = copies["gradient"]
        if solver.weight_decay:
            gradient = gradient + solver.weight_decay * parameter
        optimizer = OPTIMIZERS.build(solver.optimizer)
        old_slots = {name: copies[SLOT + name] for name in slots}
        moved, new_slots = optimizer.update(parameter, gradient, old_slots, self.rate, self.count)

        new = {"parameter": moved, **{SLOT + name: value for name, value in new_slots.items()}}
        shapes = {name: variable.shape for name, variable in new.items()}
        expected = {name: v.shape for name, v in self.state.items() if name != "gradient"}
        if shapes != expected:
            raise GraphError(
                f"{type(optimizer).__name__}.update gives {_listed(shapes)}. "
                f"It must give {_listed(expected)}."
            )
        self.assignments = [(self.state[name], value) for name, value in new.items()]

    def step(self, name: str) -> Step:
        """The update as a step, so that it can be captured."""
        assigns = [F.assign(old, new) for old, new in self.assignments]
        return Step(name, {"rate": self.rate, "count": self.count}, assigns=assigns)


def _listed(shapes: dict[str, Shape]) -> str:
    return ", ".join(f"{name.removeprefix(SLOT)} {shape}" for name, shape in shapes.items())
