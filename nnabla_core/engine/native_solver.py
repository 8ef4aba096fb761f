"""A solver on the nnabla engine: clipping, then the optimiser's graph for each parameter."""

from __future__ import annotations

from collections.abc import Mapping

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.engine.arrays import read_array, write_array
from nnabla_core.engine.program import Update
from nnabla_core.engine.update_graph import UpdateGraph
from nnabla_core.graph.scope import assign_all
from nnabla_core.optimizers import Solver


class NativeSolver:
    """Updates the backend's own variables, so that several steps can share a solver's state."""

    def __init__(
        self, solver: Solver, update: Update, variables: Mapping[str, nn.Variable]
    ) -> None:
        self._update = update
        self._parameters = {name: variables[name] for name in update.trained}
        self._positions = {name: update.parameters.index(name) for name in update.trained}
        self._assigned = {
            name: {local: variables[full] for local, full in update.assigned(name).items()}
            for name in update.trained
        }
        shapes = {parameter.shape for parameter in self._parameters.values()}
        self._graphs = {shape: UpdateGraph(solver, shape) for shape in shapes}
        self._sinks = {shape: assign_all(g.assignments) for shape, g in self._graphs.items()}
        gradients = [nn.Variable(p.shape).apply(data=p.grad) for p in self._parameters.values()]
        self._squared_norm = F.sum(F.stack(*(F.sum(g**2) for g in gradients)))

    def zero_gradients(self) -> None:
        """Make ready for a backward pass."""
        for parameter in self._parameters.values():
            parameter.grad.zero()

    def gradient_norm(self) -> float:
        """The norm of all the gradients together."""
        self._squared_norm.forward(clear_buffer=True)
        return float(np.sqrt(read_array(self._squared_norm)))

    def apply(self, rate: float, counts: np.ndarray) -> None:
        """Update the parameters, their optimiser state and their `counts`."""
        unused = self._unused_rows() if self._update.sparse else []
        self._clip()
        for graph in self._graphs.values():
            graph.rate.data.fill(rate)
        for name, parameter in self._parameters.items():
            position = self._positions[name]
            counts[position] += 1
            graph = self._graphs[parameter.shape]
            graph.count.data.fill(counts[position])
            graph.state["gradient"].data = parameter.grad
            for local, variable in self._assigned[name].items():
                graph.state[local].data = variable.data
            self._sinks[parameter.shape].forward(clear_buffer=True)
        for variable, rows, before in unused:
            write_array(variable, np.where(rows, before, read_array(variable)))

    def _unused_rows(self) -> list[tuple[nn.Variable, np.ndarray, np.ndarray]]:
        """(a parameter or its state, the rows that no gradient reached, its contents)."""
        found = []
        for name, parameter in self._parameters.items():
            gradient = parameter.grad.get_data("r")
            rows = ~gradient.any(tuple(range(1, gradient.ndim)), keepdims=True)
            if rows.any():
                alike = [v for v in self._assigned[name].values() if v.shape == parameter.shape]
                found += [(variable, rows, read_array(variable)) for variable in alike]
        return found

    def _clip(self) -> None:
        gradients = [parameter.grad for parameter in self._parameters.values()]
        limit = self._update.clip_value
        if limit is not None:
            for gradient in gradients:
                F.minimum_scalar(F.maximum_scalar(gradient, -limit), limit, outputs=[gradient])
        limit = self._update.clip_norm
        if limit is not None:  # nnabla's own would clip tensor by tensor
            norm = self.gradient_norm()
            if norm > limit:
                for gradient in gradients:
                    gradient *= limit / norm
