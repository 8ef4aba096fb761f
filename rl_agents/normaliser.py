"""Running statistics of the observations, kept as state of the graph."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope, assign_all
from rl_agents.networks import clip

CLIP = 10.0


class Normaliser:
    """If it is not enabled, it has no state and passes observations through."""

    def __init__(self, scope: Scope, size: int, enabled: bool) -> None:
        self.scope, self.enabled = scope, enabled
        if enabled:
            self.mean = scope.buffer("mean", np.zeros((1, size)))
            self.variance = scope.buffer("variance", np.ones((1, size)))
            # In float32 this stops growing at 2^24, and the statistics become a very slow EMA.
            self.count = scope.buffer("count", [[0]])

    def __call__(self, observation: nn.Variable) -> nn.Variable:
        if not self.enabled:
            return observation
        standard = (observation - self.mean) * (self.variance + 1e-8) ** -0.5
        return clip(standard, -CLIP, CLIP)

    def updates(self, observations: nn.Variable) -> list[nn.Variable]:
        """Assigns that merge a batch into the statistics (Chan, Golub and LeVeque's formula)."""
        if not self.enabled:
            return []
        batch_mean = F.mean(observations, axis=0, keepdims=True)
        batch_variance = F.mean((observations - batch_mean) ** 2, axis=0, keepdims=True)
        count = self.count + observations.shape[0]
        share, shift = observations.shape[0] / count, batch_mean - self.mean
        mean = self.mean + share * shift
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch_variance
        return [assign_all([(self.mean, mean), (self.variance, variance), (self.count, count)])]
