"""Exploration noise, for actions in [-1, 1]."""

from __future__ import annotations

import math

import numpy as np


class Noise:
    """x <- memory · x + scale · N(0, I), with a row for each copy of the environment."""

    def __init__(self, shape: tuple[int, int], memory: float, scale: float) -> None:
        self.state, self.memory, self.scale = np.zeros(shape), memory, scale

    @classmethod
    def gaussian(cls, shape: tuple[int, int], sigma: float) -> Noise:
        return cls(shape, 0.0, sigma)

    @classmethod
    def ornstein_uhlenbeck(
        cls, shape: tuple[int, int], sigma: float, theta: float, dt: float
    ) -> Noise:
        return cls(shape, 1 - theta * dt, sigma * math.sqrt(dt))

    def perturb(self, actions: np.ndarray, random: np.random.Generator) -> np.ndarray:
        self.state = self.memory * self.state + self.scale * random.standard_normal(actions.shape)
        return np.clip(actions + self.state, -1, 1)

    def restart(self, rows: np.ndarray) -> None:
        """Forget the past of the copies whose episodes have ended."""
        self.state[rows] = 0
