"""Flow matching on the straight path (Lipman et al. 2023; Liu et al. 2023). t = 0 is noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import nnabla as nn
import nnabla.functions as F

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.continuous import between, onto_straight_path, straight_schedule
from diffusion.processes.process import (
    Estimate,
    NoiseLevel,
    Process,
    Schedule,
    for_each,
)
from nnabla_core import aligned
from nnabla_core.config import Positive, Tunable, VariantConfig

# An error in x0 is divided by the time left to make an error in velocity: by at least this.
_LEAST_TIME_LEFT = 0.05


class FlowMatching(Process):
    """Flow matching: x = t * data + (1 - t) * noise, whose velocity is data - noise."""

    class Config(VariantConfig):
        """What the network predicts, and the logit-normal times of Esser et al. (2024)."""

        prediction: Literal["velocity", "x0"] = "velocity"
        """What the network outputs. The loss is on the velocity either way."""
        logit_mean: Tunable[float] = 0.0
        """Training draws logit(t) from a normal distribution with this mean. Lower is noisier."""
        logit_std: Tunable[Positive] = 1.0
        """The standard deviation of logit(t) in training."""

    config: Config
    time_scale = 10.0

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.has_likelihood = config.prediction == "velocity"

    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """The squared error of the velocity."""
        config = self.config
        t = F.sigmoid(config.logit_mean + config.logit_std * F.randn(shape=data.shape[:1]))
        noise = F.randn(shape=data.shape)
        output = network(between(noise, data, t), t)
        if config.prediction == "velocity":
            error = output - (data - noise)
        else:  # Li and He (2025)
            error = (output - data) / F.maximum_scalar(1 - aligned(t, data), _LEAST_TIME_LEFT)
        return {"loss": F.mean(error**2)}

    def schedule(self, steps: int) -> Schedule:
        """Even steps in t."""
        return straight_schedule(steps)

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Where the velocity leads in the time that is left."""
        x, t = onto_straight_path(x, level)
        output = network(x, for_each(t, x))
        if self.config.prediction == "velocity":
            return Estimate(x + (1 - t) * output)
        return Estimate(output)

    def velocity(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The network's output, with 0 for any further time that a subclass gives it."""
        return super().predict(network, x, t)
