"""Discriminators: the contract, and one file for each variant."""

from nnabla_core.config import Registry
from nnabla_gan.discriminators.aided import AidedDiscriminator
from nnabla_gan.discriminators.discriminator import Discrimination, Discriminator
from nnabla_gan.discriminators.stylegan import StyleGanDiscriminator
from nnabla_gan.discriminators.stylegan2 import StyleGan2Discriminator

DISCRIMINATORS = Registry(
    "discriminator",
    Discriminator,
    {
        "stylegan2": StyleGan2Discriminator,
        "stylegan": StyleGanDiscriminator,
        "aided": AidedDiscriminator,
    },
)
"""The built-in discriminators: each class, by its short name."""

__all__ = ["DISCRIMINATORS", "Discrimination", "Discriminator"]
