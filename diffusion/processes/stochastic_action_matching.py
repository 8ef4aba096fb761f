"""Entropic action matching (Neklyudov et al. 2023): action matching with noise in the dynamics."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
from pydantic import model_validator

from diffusion.processes.action_matching import ActionMatching
from diffusion.processes.continuous import onto_straight_path, probed_divergence, random_signs
from diffusion.processes.process import Estimate, NetworkFunction, NoiseLevel
from nnabla_core.config import Positive


class StochasticActionMatching(ActionMatching):
    """Stochastic action matching: samples follow dx = ∇s dt + sigma(t) dW."""

    class Config(ActionMatching.Config):
        """The keys of action matching, and the noise in the dynamics."""

        sigma: Positive = 1.0
        """Strength of the noise in the dynamics."""
        anneal: bool = True
        """Scale sigma by 1 - t."""

        @model_validator(mode="after")
        def _check_path(self) -> StochasticActionMatching.Config:
            if self.path == "super_resolution":
                raise ValueError(
                    "process.path=super_resolution holds pixels fixed, which the noise of sam "
                    "cannot do; use process=am"
                )
            return self

    config: Config
    default_sampler = "sde"
    supports = ("sde",)

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.has_likelihood = False

    def entropy_term(
        self, derivatives: nn.Variable, x_and_t: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        """½ sigma(t)² Δs, with the Laplacian estimated by one random probe."""
        batch, size = x_and_t.shape
        probe = F.concatenate(random_signs((batch, size - 1)), F.constant(0, (batch, 1)), axis=1)
        return 0.5 * self._diffusion(t) ** 2 * probed_divergence(derivatives, x_and_t, probe)

    def denoise(self, network: NetworkFunction, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Where the drift alone would lead, and how much noise goes with it."""
        _, t = onto_straight_path(x, level)
        return super().denoise(network, x, level)._replace(diffusion=self._diffusion(t))

    def _diffusion(self, t: nn.Variable) -> nn.Variable:
        if self.config.anneal:
            return self.config.sigma * (1 - t)
        return F.constant(self.config.sigma, t.shape)
