"""What an Engine asks of the code that really runs its steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Callable, Protocol, Union

import numpy as np

from nnabla_core.engine.program import Program

if TYPE_CHECKING:
    import nnabla as nn

    from nnabla_core.graph.step import Step

Numbers = Union[Sequence[int], np.ndarray]
Runner = Callable[[int, Mapping[str, np.ndarray], np.ndarray], Sequence[Mapping[str, Any]]]
"""(first iteration, inputs, learning rates) -> the latest outputs of each program.

Inputs have a leading axis of repeats; learning rates have the shape (repeats, programs).
"""


class Backend(Protocol):
    """Holds state by name, and runs captured steps on it."""

    name: str
    device: str
    copies_variables: bool
    """Whether the state is a copy of the adopted variables, rather than those themselves."""

    def building(self) -> AbstractContextManager[Any]:
        """nnabla functions that are built inside suit this backend."""

    def adopt(self, name: str, variable: nn.Variable) -> None:
        """Take a variable as state."""

    def read(self, name: str) -> np.ndarray:
        """A copy of one piece of state."""

    def write(self, name: str, value: np.ndarray) -> None:
        """Set one piece of state, creating it if it is new."""

    def snapshot(self, names: Iterable[str]) -> Callable[[], None]:
        """Copy this state. The function returned puts it back, even after a step has failed."""

    def compile(self, steps: Sequence[Step], programs: Sequence[Program], repeat: int) -> Runner:
        """Make the steps ready to run. `programs` are the captured `steps`."""

    def gather(self, numbers: Numbers) -> Callable[[], np.ndarray]:
        """Send 32-bit numbers to all processes. The function returned gives each device's row."""

    def wait(self) -> None:
        """Return once all work that was started has finished."""
