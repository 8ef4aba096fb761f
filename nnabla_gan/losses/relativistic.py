"""The relativistic pairing loss of R3GAN (Huang et al. 2024, eq. 2). It needs both R1 and R2."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.losses.loss import AdversarialLoss


class Relativistic(AdversarialLoss):
    """The discriminator ranks each real image above the generated one that it is paired with."""

    def of_generator(self, gan: Gan, batch: GanBatch) -> nn.Variable:
        """softplus(D(real) - D(fake))"""
        on_real = gan.logits(batch.real, batch.label)
        return F.softplus(on_real - gan.logits(batch.fakes.image, batch.label))

    def of_discriminator(self, on_real: nn.Variable, on_fake: nn.Variable) -> nn.Variable:
        """softplus(D(fake) - D(real))"""
        return F.softplus(on_fake - on_real)
