"""R2: R1's penalty, at generated images (Mescheder et al. 2018, eq. 10)."""

from __future__ import annotations

from typing import Optional

from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.regularisers.r1 import gradient_penalty
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser


class R2(Regulariser):
    """γ/2 · E ‖∇D(fake)‖², where γ is the weight."""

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
