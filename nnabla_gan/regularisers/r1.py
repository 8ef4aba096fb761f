"""R1: a penalty on the discriminator's gradient at real images (Mescheder et al. 2018, eq. 9)."""

from __future__ import annotations

from typing import Optional

import nnabla as nn
import nnabla.functions as F

from nnabla_core import grad, sum_per_example, watch
from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser


class R1(Regulariser):
    """γ/2 · E ‖∇D(real)‖², where γ is the weight."""

    class Config(Regulariser.Config):
        """The settings of R1."""

        former_names = {"gamma": "weight"}
        former_keys = {"train.r1_gamma": "weight", "train.r1_every": "every"}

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
