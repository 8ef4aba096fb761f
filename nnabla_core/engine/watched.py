"""Notice when a user changes the contents of an nnabla variable."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from nnabla_core.engine.arrays import read_array, write_array


class Watched:
    """A variable of which an engine holds a copy.

    nnabla keeps no record of writes that Python can read, so the contents are compared.
    """

    def __init__(self, variable: nn.Variable) -> None:
        self.variable = variable
        self._contents = read_array(variable)

    def new_contents(self) -> np.ndarray | None:
        """The contents, if they have changed since the last call or `write`."""
        now = np.asarray(self.variable.data.get_data("r"), np.float32)
        if np.array_equal(now.view(np.int32), self._contents.view(np.int32)):  # NaN equals NaN
            return None
        self._contents = now.copy()
        return self._contents

    def write(self, contents: np.ndarray) -> None:
        """Give the variable the engine's contents."""
        write_array(self.variable, contents)
        self._contents[...] = contents
