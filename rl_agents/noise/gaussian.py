"""Gaussian exploration noise."""

from __future__ import annotations

import numpy as np

from nnabla_core.config import NonNegative, Tunable, VariantConfig
from rl_agents.noise.base import Noise


class Gaussian(Noise):
    """Independent normal noise at each step."""

    class Config(VariantConfig):
        """The settings of Gaussian noise."""

        former_keys = {"noise.sigma": "sigma"}

        sigma: Tunable[NonNegative] = 0.1
        """Standard deviation, for actions in [-1, 1]."""

    config: Config

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """σ · N(0, I)"""
        return self.config.sigma * random.standard_normal(self.shape)
