"""Gradient descent with momentum: Sutskever et al. (2013), equations 1 and 2."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from nnabla_core.config import Fraction, VariantConfig
from nnabla_core.optimizers.optimizer import Optimizer, State


class MomentumOptimizer(Optimizer):
    """Gradient descent with momentum: m = momentum * m + rate * gradient; w -= m."""

    class Config(VariantConfig):
        """Momentum's settings."""

        momentum: Fraction = 0.9
        """Decay of the velocity. 0 is plain gradient descent."""

    config: Config
    decays = ("momentum",)

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The velocity."""
        return {"m": np.zeros(shape)}

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """Add the gradient to the velocity, and move by that."""
        velocity = self.config.momentum * state["m"] + rate * gradient
        return parameter - velocity, {"m": velocity}
