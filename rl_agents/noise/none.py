"""No exploration noise."""

from __future__ import annotations

import numpy as np

from rl_agents.noise.base import Noise


class NoNoise(Noise):
    """Leaves actions as they are, for an actor that draws its own."""

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """Zeros."""
        return np.zeros(self.shape)
