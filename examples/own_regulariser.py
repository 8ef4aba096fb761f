"""Your own GAN regulariser: LeCam, from Tseng et al. (2021), eq. 4.

    python examples/own_regulariser.py [key=value ...]

trains a tiny StyleGAN2 with it. From any folder that holds this file, nnabla_gan's train takes

    regularisers.lecam=own_regulariser:LeCam regularisers.lecam.weight=0.1
"""

import sys

import nnabla_gan
from nnabla_core import detach
from nnabla_core.config import Decay, NonNegative, Tunable
from nnabla_gan import Gan, GanBatch, Penalty, Regulariser

# isort: split

import nnabla.functions as F


class LeCam(Regulariser):
    """Pulls D's logits on real images toward their past mean on generated ones, and back."""

    class Config(Regulariser.Config):
        weight: Tunable[NonNegative] = 0.3
        """The paper's λ."""
        decay: Tunable[Decay] = 0.99
        """Decay of the two running means."""

    config: Config
    network = "discriminator"

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The penalty as an nnabla graph, and the assigns that move its state."""
        # Checkpoints hold these buffers.
        real_mean = self.state.buffer("lecam/real", [[0.0]])
        fake_mean = self.state.buffer("lecam/fake", [[0.0]])
        on_real = gan.logits(batch.real, batch.label)  # (N, 1)
        on_fake = gan.logits(batch.fakes.image, batch.label)
        value = gan.mean((on_real - fake_mean) ** 2 + (on_fake - real_mean) ** 2)

        assigns = []
        for mean, logits in (real_mean, on_real), (fake_mean, on_fake):
            latest = F.mean(detach(logits), keepdims=True)
            assigns.append(F.assign(mean, latest + self.config.decay * (mean - latest)))
        return Penalty(value, assigns)


if __name__ == "__main__":
    keys = ["regularisers.lecam=own_regulariser:LeCam", "run.dir=runs/lecam"]
    nnabla_gan.train("stylegan2/tiny", [*keys, *sys.argv[1:]])
