"""DDIM (Song et al. 2021, equations 12 and 16)."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from diffusion.processes.process import Schedule
from diffusion.samplers.sampler import Sampler, Transition
from diffusion.sampling.denoiser import Denoiser
from nnabla_core.config import Fraction, VariantConfig


class Ddim(Sampler):
    """DDIM: of first order, one evaluation a step, and deterministic unless eta is above 0."""

    class Config(VariantConfig):
        """How much noise is added, and along which noise a step goes."""

        eta: Fraction = 0.0
        """0 is deterministic, and 1 adds as much noise as the ancestral sampler."""
        raw_noise: bool = False
        """Step along the noise that the network predicted, as diffusers does by default,
        instead of the noise that the clipped x0 implies."""

    config: Config
    default_steps = 50

    @property
    def kind(self) -> str:
        """With noise, it draws from the posterior."""
        return "posterior" if self.config.eta else "ode"

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """Split the next level's noise into a part that is kept and a part that is new."""
        new_share = self.config.eta**2 * renewed_share(schedule)
        return {
            "kept_noise": schedule.sigma[1:] * np.sqrt(1 - new_share),
            "new_noise": schedule.sigma[1:] * np.sqrt(new_share),
        }

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Mix the estimated data, the estimated noise and new noise."""
        start = transition.start
        estimate = denoiser.estimate(x, start)
        data = estimate.unclipped if self.config.raw_noise else estimate.data
        noise = (x - start.alpha * data) / start.sigma
        moved = transition.end.alpha * estimate.data + transition.coefficients["kept_noise"] * noise
        if self.config.eta:
            return moved + transition.coefficients["new_noise"] * transition.noise()
        return moved


def renewed_share(schedule: Schedule) -> np.ndarray:
    """For each move, the share of the next level's variance that the posterior draws anew."""
    alpha = schedule.alpha
    sigma = schedule.sigma
    return 1 - (alpha[:-1] * sigma[1:] / (alpha[1:] * sigma[:-1])) ** 2
