"""The penalties on a network's gradient: R1, R2 and the path length."""

from __future__ import annotations

import math
from typing import Optional

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope, detach, grad, sum_per_example, watch
from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_gan.gan import Gan, GanBatch, Prior
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser

MEAN_RATE = 0.01
"""How far each step moves the running mean of the path length."""


class R1(Regulariser):
    """γ/2 · E ‖∇D(real)‖², where γ is the weight (Mescheder et al. 2018, eq. 9)."""

    class Config(Regulariser.Config):
        """The settings of R1."""

        weight: Tunable[NonNegative] = 0.5
        """The paper's γ; 0 switches R1 off."""
        every: Tunable[Optional[Count]] = 16
        """Iterations between R1 steps; null adds it to the discriminator's main step."""

    network = "discriminator"

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The gradient penalty at real images."""
        return gradient_penalty(gan, batch.real, batch.label)


def gradient_penalty(gan: Gan, images: nn.Variable, label: nn.Variable) -> Penalty:
    """Half the squared norm of D's gradient at these images. It passes through any augmentation."""
    images = watch(images)
    gradient = grad(gan.discriminator.per_image(gan.logits(images, label)), images)
    return Penalty(F.mean(sum_per_example(gradient * gradient)) / 2)


class R2(Regulariser):
    """γ/2 · E ‖∇D(fake)‖², where γ is the weight (Mescheder et al. 2018, eq. 10)."""

    class Config(Regulariser.Config):
        """The settings of R2."""

        weight: Tunable[NonNegative] = 0.5
        """γ. R3GAN gives R1 and R2 the same."""
        every: Tunable[Optional[Count]] = 16
        """Iterations between R2 steps; null adds it to the discriminator's main step."""

    network = "discriminator"

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The gradient penalty at generated images."""
        return gradient_penalty(gan, batch.fakes.image, batch.label)


class PathLength(Regulariser):
    """E (‖Jᵀy‖ - a)²: a step in w should move every image equally far.

    a is a running mean (Karras et al. 2020, eq. 4).
    """

    class Config(Regulariser.Config):
        """The settings of the path-length penalty."""

        weight: Tunable[NonNegative] = 0.0
        """Weight of the path-length penalty; 0 switches it off. The paper uses 2."""
        every: Tunable[Optional[Count]] = 4
        """Iterations between path-length steps; null adds it to the generator's main step."""
        detach_mean: Tunable[bool] = True
        """Keep the gradient out of the batch's share of the mean. NVIDIA's code lets it in."""

    config: Config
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
        mean = self.mean + MEAN_RATE * (F.mean(lengths, keepdims=True) - self.mean)
        if self.config.detach_mean:
            mean = detach(mean)
        return Penalty(
            F.mean((lengths - mean) ** 2),
            assigns=[F.assign(self.mean, detach(mean))],
            outputs={"path_length_mean": mean[0]},
        )


def path_lengths(image: nn.Variable, ws: nn.Variable, probe: nn.Variable) -> nn.Variable:
    """How far a unit step in w moves each image along `probe`, which is standard normal: (N,)."""
    gradient = grad(image * (probe / math.sqrt(image.shape[2] * image.shape[3])), ws)
    return (F.mean(F.sum(gradient * gradient, axis=2), axis=1) + 1e-8) ** 0.5
