"""Put gradients into nnabla's variables, by nnabla's rules for when they accumulate."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from nnabla_core.engine.acceleration import arrays
from nnabla_core.engine.acceleration.graph import GradientKey


class BackwardPass:
    """Remembers which variables have received a gradient in one backward pass."""

    def __init__(self) -> None:
        self.reached: set[GradientKey] = set()

    def reach(self, key: GradientKey, variable: nn.Variable) -> None:
        """Prepare a gradient to be added to. A leaf keeps what it has; any other starts at zero."""
        _, linked = key
        if linked and key not in self.reached:
            variable.grad.zero()
        self.reached.add(key)

    def add(self, key: GradientKey, variable: nn.Variable, gradient: np.ndarray) -> None:
        """Add one share of a variable's gradient."""
        self.reach(key, variable)
        arrays.add(variable.grad, gradient)
