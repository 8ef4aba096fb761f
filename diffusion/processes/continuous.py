"""What the continuous-time objectives of Neklyudov et al. (2023) share. t = 0 is noise."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.process import (
    NoiseLevel,
    Process,
    Schedule,
    low_discrepancy_times,
)
from nnabla_core import aligned, constant, grad, sum_per_example


class ContinuousProcess(Process):
    """A process whose loss is a mean over examples, each at a uniformly drawn time."""

    # The losses that differentiate by t grow noisy with the embedding's highest frequency.
    time_scale = 10.0

    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """The mean of `example_losses`, per dimension."""
        start = F.randn(shape=data.shape)
        if self.restoration is not None:
            start = conditions["degraded"] + constant(self.restoration.spread) * start
        each = self.example_losses(network, start, data, low_discrepancy_times(data.shape[0]))
        return {"loss": F.mean(each) / math.prod(self.shape)}

    @abstractmethod
    def example_losses(
        self, network: BoundNetwork, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        """The loss (B,) of each example, on its path from `start` to `data`, at times t (B,)."""


def straight_schedule(steps: int) -> Schedule:
    """Even steps along the straight path x = t * data + (1 - t) * noise."""
    times = np.linspace(0, 1, steps + 1)
    return Schedule(times, alpha=times, sigma=1 - times)


def onto_straight_path(x: nn.Variable, level: NoiseLevel) -> tuple[nn.Variable, nn.Variable]:
    """Rescale x so that alpha + sigma = 1. Returns it, and its time on the straight path."""
    scale = level.alpha + level.sigma
    return x / scale, level.alpha / scale


def between(start: nn.Variable, data: nn.Variable, t: nn.Variable) -> nn.Variable:
    """The point on each example's straight path at its time t (B,)."""
    return start + aligned(t, data) * (data - start)


def random_signs(shape: tuple[int, ...]) -> nn.Variable:
    """Entries of -1 or 1, with equal chance."""
    return 2 * F.randint(0, 2, shape) - 1


def probed_divergence(u: nn.Variable, x: nn.Variable, probe: nn.Variable) -> nn.Variable:
    """vᵀ(∂u/∂x)v = <v, ∇<v, u>>, whose mean over random signs v is the divergence of u."""
    return sum_per_example(probe * grad(probe * u, x))
