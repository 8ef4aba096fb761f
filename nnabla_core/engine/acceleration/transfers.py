"""The two ways in which a compiled stage's arrays reach XLA and come back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnabla_core.engine.acceleration import residence
from nnabla_core.engine.acceleration.hooks import EDITS
from nnabla_core.engine.recorder import GradientKey, Port
from nnabla_core.engine.segment import Packing
from nnabla_core.engine.variables import (
    Copy,
    add_to_array,
    check_shape,
    data_of,
    differs,
    grad_of,
    write_array,
)
from nnabla_core.engine.xla import script_solvers, segments

Output = tuple[Port, type]
"""A variable that the stage writes, and the type of its numbers in nnabla."""


class BackwardPass:
    """Puts one pass's gradients into nnabla's variables, by nnabla's rules for accumulating."""

    def __init__(self) -> None:
        self.reached: set[GradientKey] = set()

    def reach(self, port: Port) -> None:
        """Prepare a gradient to be added to. A leaf keeps what it has; any other starts at zero."""
        if port.linked and port.gradient not in self.reached:
            port.variable.grad.zero()
        self.reached.add(port.gradient)

    def add(self, port: Port, gradient: np.ndarray) -> None:
        """Add one share of a variable's gradient."""
        self.reach(port)
        add_to_array(port.variable.grad, gradient)


class HostTransfer:
    """Every array lives on the host. Each call copies its inputs, packed into a few blocks."""

    def __init__(self, sources: Sequence[Port], outputs: Sequence[Output]) -> None:
        packing = Packing(port.shape for port in sources)
        self.arguments: list[Any] = packing.new_blocks()
        rooms = zip(sources, packing.unpack(self.arguments))
        self._copies = {port: Copy(port.variable, room) for port, room in rooms}
        self._outputs = outputs

    def gather(self) -> None:
        """Take the inputs' present contents as the `arguments`."""
        for copy in self._copies.values():
            copy.refresh()

    def gathered(self, port: Port) -> np.ndarray:
        """What an input held then."""
        return self._copies[port].contents

    def is_stale(self, port: Port) -> bool:
        """Whether an input has changed since then."""
        return self._copies[port].is_stale()

    def write_outputs(self, results: Sequence[Any]) -> None:
        """Set the variables that the stage computes."""
        for (port, dtype), result in zip(self._outputs, results):
            write_array(port.variable.data, result, dtype)

    def write_gradient(self, port: Port, gradient: Any) -> None:
        """Set the whole gradient of a variable that the stage computes."""
        write_array(port.variable.grad, gradient)

    def add_gradients(self, shares: Iterable[tuple[Port, Any]], backward: BackwardPass) -> None:
        """Add to the gradients of inputs."""
        for port, share in shares:
            backward.add(port, share)


class DeviceTransfer:
    """Arrays stay on the device until the host asks for them. The methods are `HostTransfer`'s."""

    def __init__(self, sources: Sequence[Port], outputs: Sequence[Output]) -> None:
        self.arguments: list[Any] = []
        self._positions = {port: position for position, port in enumerate(sources)}
        self._outputs = outputs
        self._cells: dict[Port, residence.Cell] = {}
        self._gradient_cells: dict[Port, residence.Cell] = {}
        self._edits = -1

    def gather(self) -> None:
        """Take the inputs' present contents as the `arguments`."""
        self._find_cells()
        for port in self._positions:
            if self._cells[port].value is None:
                check_shape(self._cells[port].array, port.shape)
        self.arguments = [self._cells[port].fetch() for port in self._positions]

    def gathered(self, port: Port) -> np.ndarray:
        """What an input held then."""
        return segments.to_host(self.arguments[self._positions[port]])

    def is_stale(self, port: Port) -> bool:
        """Whether an input has changed since then."""
        self._find_cells()
        if self._cells[port].value is self.arguments[self._positions[port]]:
            return False
        return differs(port.variable.data, self.gathered(port))

    def write_outputs(self, results: Sequence[Any]) -> None:
        """Set the variables that the stage computes."""
        for (port, dtype), result in zip(self._outputs, results):
            self._cells[port].store(result, dtype)

    def write_gradient(self, port: Port, gradient: Any) -> None:
        """Set the whole gradient of a variable that the stage computes."""
        self._gradient_cell(port).store(gradient)

    def add_gradients(self, shares: Iterable[tuple[Port, Any]], backward: BackwardPass) -> None:
        """Add to the gradients of inputs. Those that have one already are summed in one call."""
        sums: dict[residence.Cell, Any] = {}
        for port, share in shares:
            cell = self._gradient_cell(port)
            if port.linked or cell in sums or not cell.may_stay():
                backward.add(port, segments.to_host(share))
            elif cell.value is None and cell.array.zeroing:
                cell.store(share)
            else:
                sums[cell] = share
            backward.reached.add(port.gradient)
        if sums:
            totals = script_solvers.added([cell.fetch() for cell in sums], [*sums.values()])
            for cell, total in zip(sums, totals):
                cell.store(total)

    def _find_cells(self) -> None:
        if self._edits != EDITS.count:  # a variable may have been given another array
            self._edits = EDITS.count
            ports = [*self._positions, *(port for port, _ in self._outputs)]
            self._cells = {port: residence.cell_of(data_of(port.variable)) for port in ports}

    def _gradient_cell(self, port: Port) -> residence.Cell:
        self._gradient_cells[port] = residence.cell_of(grad_of(port.variable))
        return self._gradient_cells[port]
