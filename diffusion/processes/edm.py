"""The preconditioning, loss and noise levels of Karras et al. (2022), table 1."""

from __future__ import annotations

from collections.abc import Mapping

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import model_validator

from diffusion.networks.bound import BoundNetwork
from diffusion.networks.layers import dense
from diffusion.processes.process import (
    Estimate,
    NoiseLevel,
    Process,
    Schedule,
    for_each,
)
from nnabla_core import aligned
from nnabla_core.config import Positive, Tunable, VariantConfig
from nnabla_core.data import random_stream

_WAVES = 128


class Edm(Process):
    """EDM: x = data + sigma * noise, and the network's input and target have unit variance."""

    class Config(VariantConfig):
        """The data's spread, and the noise levels of training and of sampling."""

        sigma_data: Positive = 0.5
        """The standard deviation of the data. The default suits images."""
        log_sigma_mean: Tunable[float] = -1.2
        """Training draws ln sigma from a normal distribution with this mean."""
        log_sigma_std: Tunable[Positive] = 1.2
        """The standard deviation of ln sigma in training."""
        sigma_min: Tunable[Positive] = 0.002
        """The lowest noise level at which sampling evaluates the network."""
        sigma_max: Tunable[Positive] = 80.0
        """The noise level from which sampling starts."""
        rho: Tunable[Positive] = 7.0
        """Sampling spaces sigma^(1/rho) evenly."""
        learned_weight: bool = False
        """Learn a weight for each noise level that keeps its loss near 1, as EDM2 does."""

        @model_validator(mode="after")
        def _check_range(self) -> Edm.Config:
            if self.sigma_min >= self.sigma_max:
                raise ValueError("process.sigma_min must be below process.sigma_max")
            return self

    config: Config
    time_scale = 10.0

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.time_range = (config.sigma_min, config.sigma_max)

    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """The denoiser's squared error, weighted so that it starts near 1 at each noise level."""
        config = self.config
        t = F.exp(config.log_sigma_mean + config.log_sigma_std * F.randn(shape=data.shape[:1]))
        sigma = aligned(t, data)
        denoised = self.predict(network, data + sigma * F.randn(shape=data.shape), t)
        weight = (sigma**2 + config.sigma_data**2) / (sigma * config.sigma_data) ** 2
        error = weight * (denoised - data) ** 2
        if not config.learned_weight:
            return {"loss": F.mean(error)}
        # Karras et al. (2024), equation 21. It is least where u is the log of the mean error.
        u = aligned(self.uncertainty(t), data)
        return {"loss": F.mean(error * F.exp(-u) + u), "loss/unweighted": F.mean(error)}

    def uncertainty(self, t: nn.Variable) -> nn.Variable:
        """u(sigma), (B, 1): a learned sum of random waves of ln(sigma) / 4, which starts at 0."""
        random = random_stream(0, "uncertainty")
        frequencies = self.scope.buffer("frequencies", random.normal(0, 2 * np.pi, (1, _WAVES)))
        phases = self.scope.buffer("phases", random.uniform(0, 2 * np.pi, (1, _WAVES)))
        waves = F.cos(F.reshape(F.log(t) / 4, (-1, 1)) * frequencies + phases)
        return dense(waves * (2 / _WAVES) ** 0.5, 1, "uncertainty", zero=True)

    def schedule(self, steps: int) -> Schedule:
        """Equation 5, and then sigma = 0."""
        config = self.config
        first = config.sigma_max ** (1 / config.rho)
        last = config.sigma_min ** (1 / config.rho)
        sigma = np.append(np.linspace(first, last, steps) ** config.rho, 0.0)
        return Schedule(times=sigma, alpha=np.ones_like(sigma), sigma=sigma)

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Rescale x to alpha = 1, and apply the preconditioned network."""
        sigma = for_each(level.sigma / level.alpha, x)
        return Estimate(self.predict(network, x / level.alpha, sigma))

    def predict(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The preconditioned network D(x, sigma) of equation 7. The time t (B,) is sigma."""
        sigma = aligned(t, x)
        sigma_data = self.config.sigma_data
        variance = sigma**2 + sigma_data**2
        output = network(x / variance**0.5, F.log(t) / 4)
        return sigma_data**2 / variance * x + sigma * sigma_data / variance**0.5 * output
