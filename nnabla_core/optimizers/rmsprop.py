"""RMSprop: Tieleman and Hinton (2012)."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from nnabla_core.config import Decay, Positive, VariantConfig
from nnabla_core.optimizers.optimizer import Optimizer, State


class RmsPropOptimizer(Optimizer):
    """RMSprop: w -= rate * gradient / (sqrt(var) + eps), with no bias correction."""

    class Config(VariantConfig):
        """RMSprop's settings."""

        decay: Decay = 0.9
        """Decay of the mean squared gradient."""
        eps: Positive = 1e-8
        """Added to the root of the mean squared gradient."""

    config: Config
    decays = ("decay",)

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The mean squared gradient."""
        return {"var": np.zeros(shape)}

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """Move by the gradient over its recent root mean square."""
        decay = self.config.decay
        var = decay * state["var"] + (1 - decay) * gradient**2
        return parameter - rate * gradient / (var**0.5 + self.config.eps), {"var": var}
