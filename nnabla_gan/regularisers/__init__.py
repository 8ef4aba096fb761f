"""Regularisers: extra terms of the generator's or the discriminator's loss."""

from nnabla_core.config import Registry
from nnabla_gan.regularisers.cdc import Cdc
from nnabla_gan.regularisers.ewc import Ewc
from nnabla_gan.regularisers.gradients import R1, R2, PathLength
from nnabla_gan.regularisers.moments import FeatureMoments, Variety
from nnabla_gan.regularisers.regulariser import Penalty, Player, Regulariser

REGULARISERS = Registry(
    "regulariser",
    Regulariser,
    {
        "r1": R1,
        "r2": R2,
        "path_length": PathLength,
        "cdc": Cdc,
        "ewc": Ewc,
        "moments": FeatureMoments,
        "variety": Variety,
    },
)
"""The built-in regularisers: each class, by its short name."""

__all__ = ["REGULARISERS", "Penalty", "Player", "Regulariser"]
