"""Ancestral sampling (Ho et al. 2020, algorithm 2), on any subset of the noise levels."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes.process import Schedule
from diffusion.samplers.ddim import renewed_share
from diffusion.samplers.sampler import Sampler, Transition
from diffusion.sampling.denoiser import Denoiser


class Ancestral(Sampler):
    """Ancestral sampling: each step draws from the posterior, with the model's own variance."""

    default_steps = None

    @property
    def kind(self) -> str:
        """It draws from the posterior."""
        return "posterior"

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """The posterior's spread, and how much wider that of the forward step is."""
        sigma = schedule.sigma
        new_share = renewed_share(schedule)
        return {
            "kept_noise": sigma[1:] * np.sqrt(1 - new_share),
            "new_noise": np.append((sigma[1:] * np.sqrt(new_share))[:-1], 0.0),  # none at the end
            "log_widening": np.append(np.log(sigma[:-2] / sigma[1:-1]), 0.0),
        }

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """The posterior's mean, plus noise."""
        start = transition.start
        coefficients = transition.coefficients
        estimate = denoiser.estimate(x, start)
        noise = (x - start.alpha * estimate.data) / start.sigma
        mean = transition.end.alpha * estimate.data + coefficients["kept_noise"] * noise
        # Nichol and Dhariwal (2021), equation 15: the two variances are mixed as logarithms.
        spread = coefficients["new_noise"] * F.exp(coefficients["log_widening"] * estimate.variance)
        return mean + spread * transition.noise()
