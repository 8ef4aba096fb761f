"""Samplers that step by the forward process's posterior, q(next x | x, data)."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.denoiser import Denoiser
from diffusion.processes.process import Schedule
from diffusion.samplers.sampler import Sampler, Transition
from nnabla_core.config import Fraction, VariantConfig


class Ddim(Sampler):
    """DDIM: of first order, one evaluation a step, and deterministic unless eta is above 0.

    These are equations 12 and 16 of Song et al. (2021).
    """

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
        """With eta above 0, a move draws from the posterior."""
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


class Ancestral(Sampler):
    """Ancestral sampling: each step draws from the posterior, with the model's own variance.

    This is algorithm 2 of Ho et al. (2020), on any subset of the noise levels.
    """

    default_steps = None

    @property
    def kind(self) -> str:
        """Every move draws from the posterior."""
        return "posterior"

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """The posterior's spread, and the log of the forward step's spread over it."""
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


def renewed_share(schedule: Schedule) -> np.ndarray:
    """For each move, the share of the next level's variance that the posterior draws anew."""
    alpha = schedule.alpha
    sigma = schedule.sigma
    return 1 - (alpha[:-1] * sigma[1:] / (alpha[1:] * sigma[:-1])) ** 2
