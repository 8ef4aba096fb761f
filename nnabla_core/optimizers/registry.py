"""The optimisers that have short names."""

from __future__ import annotations

from nnabla_core.config import Registry, VariantConfig
from nnabla_core.optimizers.adam import AdamOptimizer, AdamWOptimizer, RmsPropOptimizer
from nnabla_core.optimizers.momentum import MomentumOptimizer
from nnabla_core.optimizers.muon import MuonOptimizer
from nnabla_core.optimizers.optimizer import Optimizer

OPTIMIZERS: Registry[Optimizer] = Registry(
    "optimiser",
    Optimizer,
    {
        "adam": AdamOptimizer,
        "adamw": AdamWOptimizer,
        "momentum": MomentumOptimizer,
        "rmsprop": RmsPropOptimizer,
        "muon": MuonOptimizer,
    },
)
"""The registry of optimisers: adam, adamw, momentum, rmsprop and muon."""


def time_scaled(optimizer: VariantConfig, factor: float) -> VariantConfig:
    """An optimiser's settings for updates that each stand for `factor` of the usual ones.

    Each decay d becomes d^factor, as in StyleGAN2's lazy regularisation (Karras et al. 2020,
    appendix B). The learning rate is not among these settings: multiply it by `factor` yourself.
    """
    config = OPTIMIZERS.resolved(optimizer)
    decays = OPTIMIZERS[config].decays
    return config.model_copy(update={key: getattr(config, key) ** factor for key in decays})
