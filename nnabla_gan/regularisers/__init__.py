"""Regularisers: the contract, and one file for each variant."""

from nnabla_core.config import Registry
from nnabla_gan.regularisers.cdc import Cdc
from nnabla_gan.regularisers.ewc import Ewc
from nnabla_gan.regularisers.moments import FeatureMoments
from nnabla_gan.regularisers.path_length import PathLength
from nnabla_gan.regularisers.r1 import R1
from nnabla_gan.regularisers.r2 import R2
from nnabla_gan.regularisers.regulariser import Network, Penalty, Regulariser
from nnabla_gan.regularisers.variety import Variety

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

__all__ = ["REGULARISERS", "Network", "Penalty", "Regulariser"]
