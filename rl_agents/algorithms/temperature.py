"""The temperature of the soft actor-critics (Haarnoja et al. 2018, second paper, section 5)."""

from __future__ import annotations

import math
from typing import Callable

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Adam, Scope, Step, detach


class Temperature:
    """α, the weight of the policy's entropy, which can be learned to hold it at a target."""

    def __init__(self, scope: Scope, initial: float) -> None:
        self.scope = scope
        first = np.full((1, 1), math.log(initial), np.float32)
        with scope:
            self._log_alpha = nn.parameter.get_parameter_or_create("log_alpha", (1, 1), first)
        self._entropy = scope.buffer("entropy", [[0]])

    def __call__(self) -> nn.Variable:
        """α as (1, 1), without a gradient."""
        return detach(F.exp(self._log_alpha))

    def remember(self, entropy: nn.Variable) -> nn.Variable:
        """An assign for the actor's step. Its estimate saves `step` a forward pass."""
        return F.assign(self._entropy, F.reshape(entropy, (1, 1)))

    def step(
        self, target_entropy: float, learning_rate: float | Callable[[int], float], every: int = 1
    ) -> Step:
        """Raise α while the remembered entropy is below the target, and lower it otherwise."""
        loss = F.mean(self._log_alpha * (self._entropy - target_entropy))
        outputs = {"temperature_loss": loss, "temperature": F.mean(self())}
        # Always Adam: weight decay or orthogonalised updates make no sense for one number.
        solver = Adam(self.scope, learning_rate)
        return Step(self.scope.name, {}, outputs, loss, solver, every=every)
