"""Heun's method (Karras et al. 2022, algorithm 1)."""

from __future__ import annotations

import nnabla as nn

from diffusion.samplers.sampler import Sampler, Transition, euler_step
from diffusion.sampling.denoiser import Denoiser


class Heun(Sampler):
    """Heun's method: deterministic, of second order, and two evaluations a step but the last."""

    default_steps = 18

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Make an Euler step, and make it again with the mean of the slopes at its two ends."""
        start = transition.start
        end = transition.end
        first = denoiser(x, start)
        second = denoiser(euler_step(x, first, start, end), end)
        # A slope is (x - data) / sigma, so the mean of the two is the slope toward this estimate.
        # Written so, the move stays accurate where alpha is near 0.
        data = first + start.sigma / (2 * end.sigma) * (second - first)
        return euler_step(x, data, start, end)

    def last_move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """An Euler step alone, because there is no slope at sigma = 0."""
        return euler_step(x, denoiser(x, transition.start), transition.start, transition.end)
