"""Running statistics of the observations, kept as state of the graph."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope, assign_all
from rl_agents.networks.layers import clip

CLIP = 10.0


class Normaliser:
    """Standardises vectors by the mean and variance of all that it has been shown."""

    def __init__(self, scope: Scope, size: int) -> None:
        self.mean = scope.buffer("mean", np.zeros((1, size)))
        self.variance = scope.buffer("variance", np.ones((1, size)))
        # In float32 this stops growing at 2^24, and the statistics become a very slow EMA.
        self.count = scope.buffer("count", [[0]])

    def __call__(self, vectors: nn.Variable) -> nn.Variable:
        """(batch, size), standardised and clipped."""
        standard = (vectors - self.mean) * (self.variance + 1e-8) ** -0.5
        return clip(standard, -CLIP, CLIP)

    def update(self, vectors: nn.Variable) -> nn.Variable:
        """An assign that merges a batch into the statistics (Chan, Golub and LeVeque 1979)."""
        batch_mean = F.mean(vectors, axis=0, keepdims=True)
        batch_variance = F.mean((vectors - batch_mean) ** 2, axis=0, keepdims=True)
        count = self.count + vectors.shape[0]
        share = vectors.shape[0] / count
        shift = batch_mean - self.mean
        mean = self.mean + share * shift
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch_variance
        return assign_all([(self.mean, mean), (self.variance, variance), (self.count, count)])
