"""REPA (Yu et al. 2025) in one file: a block of the network learns a frozen encoder's features.

python examples/repa.py run.minutes=10        trains diffusion/transformer with it
nnabla-lab diffusion train diffusion/transformer process=repa:Repa process.weight=0.25

Run the second in the folder of this file. Both download DINOv2, of 88 MB.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping

import diffusion  # before nnabla, which it imports quietly

# isort: split

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF

from nnabla_core import Engine, UserError
from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_core.scores import FeatureNetwork


class Repa(diffusion.FlowMatching):
    """Flow matching, plus the cosine distance between projected and pretrained patch features."""

    class Config(diffusion.FlowMatching.Config):
        """The keys of flow matching, and those of the alignment."""

        encoder: str = "facebook/dinov2-small"
        size: Count = 112  # at which DINOv2 has 8 x 8 patches, as diffusion/transformer does
        block: Count = 2  # counting from 1
        weight: Tunable[NonNegative] = 0.5

    config: Config
    needs_images = True  # the pixels, even where the network works on an autoencoder's codes

    def prepare(self, engine: Engine) -> None:
        """Load the encoder. Checkpoints do not hold it, and sampling does not need it."""
        self.encoder = FeatureNetwork(self.config.encoder, self.config.size, engine.frozen_scope())

    def losses(
        self, network: diffusion.BoundNetwork, data: nn.Variable, known: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """Equation 8. The projection's layers land in the process's own scope, and are trained."""
        flow = super().losses(network, data, known)["loss"]
        wanted = self.encoder.patches(known["images"])
        chosen = network.features()[self.config.block - 1 : self.config.block]
        if not chosen or chosen[0].shape[:-1] != wanted.shape[:-1]:
            raise UserError(f"process.block must be a transformer's, of {wanted.shape[1]} patches.")

        h = chosen[0]
        for name in ("first", "second"):
            h = F.swish(PF.affine(h, 256, base_axis=2, name=name))
        h = PF.affine(h, wanted.shape[2], base_axis=2, name="last")
        cosine = F.mean(F.sum(unit(h) * unit(wanted), axis=2))
        return {"loss": flow - self.config.weight * cosine, "loss/flow": flow, "cosine": cosine}


def unit(tokens: nn.Variable) -> nn.Variable:
    """Each token of (B, N, D), scaled to length 1."""
    return tokens * (F.sum(tokens**2, axis=2, keepdims=True) + 1e-8) ** -0.5


if __name__ == "__main__":
    keys = ["run.dir=runs/repa", "process=repa:Repa", *sys.argv[1:]]
    diffusion.train("diffusion/transformer", keys)
