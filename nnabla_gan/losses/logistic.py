"""The non-saturating logistic loss (Goodfellow et al. 2014, section 3), as in the StyleGANs."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.losses.loss import AdversarialLoss


class Logistic(AdversarialLoss):
    """The discriminator classifies each image as real or generated."""

    def of_generator(self, gan: Gan, batch: GanBatch) -> nn.Variable:
        """softplus(-D(fake))"""
        return F.softplus(-gan.logits(batch.fakes.image, batch.label))

    def of_discriminator(self, on_real: nn.Variable, on_fake: nn.Variable) -> nn.Variable:
        """softplus(-D(real)) + softplus(D(fake))"""
        return F.softplus(-on_real) + F.softplus(on_fake)
