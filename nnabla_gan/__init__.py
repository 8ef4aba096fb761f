"""StyleGAN and StyleGAN2 as nnabla graphs."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

from nnabla_gan.commands import train
from nnabla_gan.config import GanConfig
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.growth import Growing
from nnabla_gan.losses import LOSSES, AdversarialLoss
from nnabla_gan.model import StyleGan, load
from nnabla_gan.networks import (
    DISCRIMINATORS,
    GENERATORS,
    Discrimination,
    Discriminator,
    GanArchitecture,
    Generator,
    Rendering,
)
from nnabla_gan.regularisers import REGULARISERS, Penalty, Regulariser

__all__ = [
    "DISCRIMINATORS",
    "GENERATORS",
    "LOSSES",
    "REGULARISERS",
    "AdversarialLoss",
    "Discrimination",
    "Discriminator",
    "Gan",
    "GanArchitecture",
    "GanBatch",
    "GanConfig",
    "Generator",
    "Growing",
    "Penalty",
    "Regulariser",
    "Rendering",
    "StyleGan",
    "load",
    "train",
]
