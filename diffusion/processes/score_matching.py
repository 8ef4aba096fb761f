"""Score matching in continuous time: denoising, and sliced."""

from __future__ import annotations

from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.continuous import (
    ContinuousProcess,
    between,
    onto_straight_path,
    probed_divergence,
    random_signs,
    straight_schedule,
)
from diffusion.processes.process import Estimate, NoiseLevel, Schedule, for_each
from nnabla_core import aligned, sum_per_example, watch

_BETA_MIN = 0.1
_BETA_RANGE = 20.0 - _BETA_MIN
_LAST_TIME = 1 - 1e-4
_TIME_OF_PURE_NOISE = 0.01


class DenoisingScoreMatching(ContinuousProcess):
    """Denoising score matching: the network predicts the noise. t = 1 is the data.

    The path is the variance-preserving SDE of Song et al. (2021).
    """

    default_sampler = "ode"
    time_scale = 100.0
    has_likelihood = True

    def example_losses(
        self, network: BoundNetwork, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        """The squared error of the predicted noise."""
        t = t * _LAST_TIME
        signal = aligned(F.exp(_log_signal(t)), data)
        x = signal**0.5 * data + (1 - signal) ** 0.5 * start
        return sum_per_example((start - network(x, t)) ** 2)

    def schedule(self, steps: int) -> Schedule:
        """Denser near the data, where sigma changes like the root of the time left."""
        times = _LAST_TIME * (1 - np.linspace(1, 0, steps + 1) ** 2)
        signal = np.exp(_log_signal(times))
        return Schedule(times, alpha=np.sqrt(signal), sigma=np.sqrt(1 - signal))

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Take the predicted noise out of x."""
        scale = (level.alpha**2 + level.sigma**2) ** 0.5
        t = _time_of(log_signal=2 * F.log(level.alpha / scale))
        noise = network(x / scale, for_each(t, x))
        return Estimate((x - level.sigma * noise) / level.alpha)

    def velocity(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The probability-flow ODE: ½ beta (x + score)."""
        beta = _BETA_MIN + _BETA_RANGE * (1 - t)
        sigma = (1 - F.exp(_log_signal(t))) ** 0.5
        return aligned(0.5 * beta, x) * (x - network(x, t) / aligned(sigma, x))


class SlicedScoreMatching(ContinuousProcess):
    """Sliced score matching: the network is the score u, the gradient of the log-density.

    The loss is that of Song et al. (2019), on the straight path from noise to data.
    """

    default_sampler = "langevin"
    supports = ("score",)

    def example_losses(
        self, network: BoundNetwork, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        """(1 - t)² (vᵀ(∂u/∂x)v + ½ |u|²), for random signs v."""
        x = watch(between(start, data, t))
        score = network(x, t)
        divergence = probed_divergence(score, x, random_signs(x.shape))
        return (1 - t) ** 2 * (divergence + sum_per_example(score**2) / 2)

    def schedule(self, steps: int) -> Schedule:
        """Even steps in t."""
        return straight_schedule(steps)

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """The score, and the data that Tweedie's formula makes of it."""
        x, t = onto_straight_path(x, level)
        score = network(x, for_each(t, x))
        # The formula divides by t, and says nothing at t = 0.
        divisor = F.where(F.greater_scalar(t, 0), t, F.constant(_TIME_OF_PURE_NOISE, t.shape))
        data = (x + (1 - t) ** 2 * score) / divisor
        return Estimate(data, score=score / (level.alpha + level.sigma))


def _log_signal(t: Any) -> Any:
    """log alpha², for an array or a Variable."""
    return -_BETA_MIN * (1 - t) - 0.5 * _BETA_RANGE * (1 - t) ** 2


def _time_of(log_signal: nn.Variable) -> nn.Variable:
    """The inverse of `_log_signal`."""
    root = (_BETA_MIN**2 - 2 * _BETA_RANGE * log_signal) ** 0.5
    return 1 - (root - _BETA_MIN) / _BETA_RANGE
