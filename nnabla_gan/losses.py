"""Adversarial losses: what each network minimises, before any regulariser."""

from __future__ import annotations

from abc import abstractmethod

import nnabla as nn
import nnabla.functions as F

from nnabla_core.config import Registry, Variant
from nnabla_gan.gan import Gan, GanBatch


class AdversarialLoss(Variant):
    """The game between the two networks. Both methods give a loss for each logit, (N, K)."""

    @abstractmethod
    def of_generator(self, gan: Gan, batch: GanBatch) -> nn.Variable:
        """The generator's loss. `gan.logits` runs the discriminator on the images that it needs."""

    @abstractmethod
    def of_discriminator(self, on_real: nn.Variable, on_fake: nn.Variable) -> nn.Variable:
        """The discriminator's loss, from its logits. Row i of each has the same label."""


class Logistic(AdversarialLoss):
    """The non-saturating loss (Goodfellow et al. 2014, section 3), as in the StyleGANs."""

    def of_generator(self, gan: Gan, batch: GanBatch) -> nn.Variable:
        """softplus(-D(fake))"""
        return F.softplus(-gan.logits(batch.fakes.image, batch.label))

    def of_discriminator(self, on_real: nn.Variable, on_fake: nn.Variable) -> nn.Variable:
        """softplus(-D(real)) + softplus(D(fake))"""
        return F.softplus(-on_real) + F.softplus(on_fake)


class Relativistic(AdversarialLoss):
    """R3GAN's pairing loss (Huang et al. 2024, eq. 2). It needs both R1 and R2."""

    def of_generator(self, gan: Gan, batch: GanBatch) -> nn.Variable:
        """softplus(D(real) - D(fake))"""
        on_real = gan.logits(batch.real, batch.label)
        return F.softplus(on_real - gan.logits(batch.fakes.image, batch.label))

    def of_discriminator(self, on_real: nn.Variable, on_fake: nn.Variable) -> nn.Variable:
        """softplus(D(fake) - D(real))"""
        return F.softplus(on_fake - on_real)


LOSSES = Registry("loss", AdversarialLoss, {"logistic": Logistic, "relativistic": Relativistic})
"""The built-in adversarial losses: each class, by its short name."""
