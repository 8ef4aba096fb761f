"""Sliced score matching (Song et al. 2019), on the straight path from noise to data."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from diffusion.processes.continuous import (
    ContinuousProcess,
    between,
    onto_straight_path,
    probed_divergence,
    random_signs,
    straight_schedule,
)
from diffusion.processes.process import Estimate, NetworkFunction, NoiseLevel, Schedule, for_each
from nnabla_core import sum_per_example, watch

_TIME_OF_PURE_NOISE = 0.01


class SlicedScoreMatching(ContinuousProcess):
    """Sliced score matching: the network is the score u, the gradient of the log-density."""

    default_sampler = "langevin"
    supports = ("score",)

    def example_losses(
        self, network: NetworkFunction, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        """(1 - t)² (vᵀ(∂u/∂x)v + ½ |u|²), for random signs v."""
        x = watch(between(start, data, t))
        score = network(x, t)
        divergence = probed_divergence(score, x, random_signs(x.shape))
        return (1 - t) ** 2 * (divergence + sum_per_example(score**2) / 2)

    def schedule(self, steps: int) -> Schedule:
        """Even steps in t."""
        return straight_schedule(steps)

    def denoise(self, network: NetworkFunction, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """The score, and the data that Tweedie's formula makes of it."""
        x, t = onto_straight_path(x, level)
        score = network(x, for_each(t, x))
        # The formula divides by t, and says nothing at t = 0.
        divisor = F.where(F.greater_scalar(t, 0), t, F.constant(_TIME_OF_PURE_NOISE, t.shape))
        data = (x + (1 - t) ** 2 * score) / divisor
        return Estimate(data, score=score / (level.alpha + level.sigma))
