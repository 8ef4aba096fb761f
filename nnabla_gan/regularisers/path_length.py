"""Path-length regularisation (Karras et al. 2020, eq. 4)."""

from __future__ import annotations

import math
from typing import Optional

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope, detach, grad
from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_gan.gan import Gan, GanBatch, Prior
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser

MEAN_RATE = 0.01


class PathLength(Regulariser):
    """E (‖Jᵀy‖ - a)²: a step in w should move every image equally far. a is a running mean."""

    class Config(Regulariser.Config):
        """The settings of the path-length penalty."""

        former_keys = {"train.path_length_weight": "weight", "train.path_length_every": "every"}

        weight: Tunable[NonNegative] = 0.0
        """Weight of the path-length penalty; 0 switches it off. The paper uses 2."""
        every: Tunable[Optional[Count]] = 4
        """Iterations between path-length steps; null adds it to the generator's main step."""

    network = "generator"
    inherited_state = ("path_length_mean",)

    def __init__(self, config: Config, state: Scope) -> None:
        super().__init__(config, state)
        self.mean = state.buffer("path_length_mean", [0.0])

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The penalty on half a batch of new images, which saves memory and time."""
        half = max(batch.label.shape[0] // 2, 1)
        fakes = gan.generate(batch.label[:half], Prior())
        lengths = path_lengths(fakes.image, fakes.ws, F.randn(shape=fakes.image.shape))
        mean = detach(self.mean + MEAN_RATE * (F.mean(lengths, keepdims=True) - self.mean))
        return Penalty(
            F.mean((lengths - mean) ** 2),
            assigns=[F.assign(self.mean, mean)],
            outputs={"path_length_mean": mean[0]},
        )


def path_lengths(image: nn.Variable, ws: nn.Variable, probe: nn.Variable) -> nn.Variable:
    """How far a unit step in w moves each image along `probe`, which is standard normal: (N,)."""
    gradient = grad(image * (probe / math.sqrt(image.shape[2] * image.shape[3])), ws)
    return (F.mean(F.sum(gradient * gradient, axis=2), axis=1) + 1e-8) ** 0.5
