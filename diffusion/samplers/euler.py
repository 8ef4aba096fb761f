"""Euler's method for the probability-flow ODE."""

from __future__ import annotations

import nnabla as nn

from diffusion.samplers.sampler import Sampler, Transition, euler_step
from diffusion.sampling.denoiser import Denoiser


class Euler(Sampler):
    """Euler's method: deterministic, of first order, and one evaluation a step."""

    default_steps = 100

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Head for the denoised batch."""
        return euler_step(x, denoiser(x, transition.start), transition.start, transition.end)
