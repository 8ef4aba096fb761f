"""Diffusion models and action matching as nnabla graphs."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

from diffusion.config import DiffusionConfig
from diffusion.loading import load
from diffusion.model import Diffusion
from diffusion.trace import Trace
from diffusion.training import train

__all__ = ["Diffusion", "DiffusionConfig", "Trace", "load", "train"]
