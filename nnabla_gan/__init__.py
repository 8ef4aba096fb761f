"""StyleGAN2 as nnabla graphs."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)
from nnabla_gan.config import GanConfig
from nnabla_gan.model import StyleGan, load
from nnabla_gan.training import train

__all__ = ["GanConfig", "StyleGan", "load", "train"]
