"""Notice when a user changes the contents of an nnabla variable."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from nnabla_core.engine.arrays import read_array, write_array


class Watched:
    """A variable of which an engine holds a copy.

    nnabla counts each use of `.d`, whether it reads or writes, so an untouched variable costs
    one comparison of two integers. But `.d` is a view that can be kept and written to later. Once
    it has been used, the contents are compared.
    """

    def __init__(self, variable: nn.Variable, contents: np.ndarray | None = None) -> None:
        """Without `contents`, the first use of `.d` is taken for a change."""
        self.variable = variable
        self._contents = contents
        self._was_used = False
        self._note_count()

    def new_contents(self) -> np.ndarray | None:
        """The contents, if they may have changed since the last call or `write`."""
        array = self.variable.data
        if array.modification_count != self._count or not array == self._array:  # noqa: SIM201
            self._was_used = True
            self._note_count()
        if not self._was_used:
            return None
        now = array.get_data("r", np.float32)
        if self._contents is not None and _have_same_bits(now, self._contents):
            return None
        self._contents = read_array(self.variable)
        return self._contents

    def write(self, contents: np.ndarray) -> None:
        """Give the variable the engine's contents."""
        write_array(self.variable, contents)
        self._contents = read_array(self.variable) if self._was_used else None
        self._note_count()

    def _note_count(self) -> None:
        self._array = self.variable.data
        self._count = self._array.modification_count


def _have_same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first.view(np.int32), second.view(np.int32))
