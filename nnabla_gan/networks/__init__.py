"""Generators and discriminators: their contracts, their layers, and a file for each model."""

from nnabla_core.config import Registry
from nnabla_gan.networks.aided import AidedDiscriminator
from nnabla_gan.networks.network import (
    Discrimination,
    Discriminator,
    GanArchitecture,
    Generator,
    Rendering,
)
from nnabla_gan.networks.stylegan import StyleGanDiscriminator, StyleGanGenerator
from nnabla_gan.networks.stylegan2 import StyleGan2Discriminator, StyleGan2Generator

GENERATORS = Registry(
    "generator", Generator, {"stylegan2": StyleGan2Generator, "stylegan": StyleGanGenerator}
)
"""The built-in generators: each class, by its short name."""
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

__all__ = [
    "DISCRIMINATORS",
    "GENERATORS",
    "Discrimination",
    "Discriminator",
    "GanArchitecture",
    "Generator",
    "Rendering",
]
