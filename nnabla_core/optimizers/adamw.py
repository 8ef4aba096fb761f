"""AdamW: Loshchilov and Hutter (2019), algorithm 2."""

from __future__ import annotations

import nnabla as nn

from nnabla_core.config import NonNegative, Tunable
from nnabla_core.optimizers.adam import AdamOptimizer
from nnabla_core.optimizers.optimizer import State


class AdamWOptimizer(AdamOptimizer):
    """Adam with decoupled weight decay, which shrinks the weights and stays out of the moments."""

    class Config(AdamOptimizer.Config):
        """AdamW's settings."""

        weight_decay: Tunable[NonNegative] = 0.01
        """Each update shrinks the weights by this times the learning rate."""

    config: Config

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """Shrink the parameter, then make Adam's move."""
        shrunk = parameter - (rate * self.config.weight_decay) * parameter
        return super().update(shrunk, gradient, state, rate, count)
