"""The contract of an adversarial loss: what each network minimises, before any regulariser."""

from __future__ import annotations

from abc import abstractmethod

import nnabla as nn

from nnabla_core.config import Variant
from nnabla_gan.gan import Gan, GanBatch


class AdversarialLoss(Variant):
    """The game between the two networks. Both methods give a loss for each logit, (N, K)."""

    @abstractmethod
    def of_generator(self, gan: Gan, batch: GanBatch) -> nn.Variable:
        """The generator's loss. `gan.logits` runs the discriminator on the images that it needs."""

    @abstractmethod
    def of_discriminator(self, on_real: nn.Variable, on_fake: nn.Variable) -> nn.Variable:
        """The discriminator's loss, from its logits. Row i of each has the same label."""
