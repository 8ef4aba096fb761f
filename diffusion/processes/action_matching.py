"""Action matching and its stochastic form (Neklyudov et al. 2023), on the straight path."""

from __future__ import annotations

from typing import Any, Literal

import nnabla as nn
import nnabla.functions as F
from pydantic import model_validator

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
from diffusion.processes.restoration import Colourisation, SuperResolution
from nnabla_core import UserError, grad, sum_per_example, watch
from nnabla_core.config import Positive, VariantConfig


class ActionMatching(ContinuousProcess):
    """Action matching: the network is a scalar s(t, x) = <U(t, x), x>, and samples follow ∇s."""

    class Config(VariantConfig):
        """The path, and the form of the loss."""

        path: Literal["generation", "colourisation", "super_resolution"] = "generation"
        """Start from noise, from a grey image, or from one of half the size."""
        weighting: Literal["falling", "uniform"] = "falling"
        """The loss at time t has the weight 1 - t, or 1."""
        paired: bool = False
        """Use each example's own velocity along the path. The loss keeps its mean, and has far
        less noise, which images need."""

    config: Config
    default_sampler = "ode"
    supports = ("ode",)
    export_obstacle = (
        "its drift is a gradient of the network, which ONNX and .nnp files cannot hold"
    )

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.has_likelihood = config.path == "generation"
        if config.path != "generation" and len(shape) == 1:
            raise UserError("process.path is for images, but data.points or latent is set.")
        if config.path == "colourisation":
            if shape[0] != 3:
                raise UserError(
                    "process.path=colourisation needs colour images. Set data.path to some."
                )
            self.restoration = Colourisation(shape)
        elif config.path == "super_resolution":
            self.restoration = SuperResolution(shape)

    def example_losses(
        self, network: BoundNetwork, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        """w(0) s(0, start) - w(1) s(1, data) + w(t) (∂s/∂t + ½ |∇s|²) + w'(t) s"""
        # x and t as one variable, so that one backward pass gives both derivatives.
        x_and_t = watch(F.concatenate(_flat(between(start, data, t)), _flat(t), axis=1))
        s = _action(network, F.reshape(x_and_t[:, :-1], data.shape), x_and_t[:, -1])
        derivatives = grad(s, x_and_t)
        drift = derivatives[:, :-1]
        ds_dt = derivatives[:, -1]
        energy = 0.5 * sum_per_example(drift**2) + self.entropy_term(derivatives, x_and_t, t)

        falling = self.config.weighting == "falling"
        weight = 1 - t if falling else 1.0
        if self.config.paired:
            # The terms at t = 0 and 1 are -∫ d(w s)/dt along this example's path. Written so, all
            # but one part of that derivative cancels.
            return weight * (energy - sum_per_example(drift * _flat(data - start)))
        shared = _action(network, start, F.constant(0, t.shape)) + weight * (ds_dt + energy)
        if falling:  # w(1) = 0 and w' = -1
            return shared - s
        return shared - _action(network, data, F.constant(1, t.shape))

    def entropy_term(self, derivatives: nn.Variable, x_and_t: nn.Variable, t: nn.Variable) -> Any:
        """What noise in the dynamics adds to the loss: 0 for deterministic dynamics."""
        return 0.0

    def schedule(self, steps: int) -> Schedule:
        """Even steps in t."""
        return straight_schedule(steps)

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Where a straight line along ∇s would end."""
        x, t = onto_straight_path(x, level)
        return Estimate(x + (1 - t) * self.velocity(network, x, for_each(t, x)))

    def velocity(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The drift ∇s."""
        x = watch(x)
        return grad(_action(network, x, t), x)

    def predict(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The drift ∇s, because U means nothing by itself."""
        return self.velocity(network, x, t)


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

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Where the drift alone would lead, and how much noise goes with it."""
        _, t = onto_straight_path(x, level)
        return super().denoise(network, x, level)._replace(diffusion=self._diffusion(t))

    def _diffusion(self, t: nn.Variable) -> nn.Variable:
        if self.config.anneal:
            return self.config.sigma * (1 - t)
        return F.constant(self.config.sigma, t.shape)


def _action(network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
    return sum_per_example(network(x, t) * x)


def _flat(x: nn.Variable) -> nn.Variable:
    return F.reshape(x, (x.shape[0], -1))
