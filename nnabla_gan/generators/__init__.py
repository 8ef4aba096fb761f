"""Generators: the contract, and one file for each variant."""

from nnabla_core.config import Registry
from nnabla_gan.generators.generator import Generator, Rendering
from nnabla_gan.generators.stylegan import StyleGanGenerator
from nnabla_gan.generators.stylegan2 import StyleGan2Generator

GENERATORS = Registry(
    "generator", Generator, {"stylegan2": StyleGan2Generator, "stylegan": StyleGanGenerator}
)
"""The built-in generators: each class, by its short name."""

__all__ = ["GENERATORS", "Generator", "Rendering"]
