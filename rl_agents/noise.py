"""Exploration noise, added to the actor's actions in training."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np
from pydantic import model_validator

from nnabla_core.config import NonNegative, Positive, Registry, Tunable, Variant, VariantConfig


class Noise(Variant):
    """Exploration noise for actions in [-1, 1]. The sum is clipped to that range afterwards.

    Keep whatever must outlast a step in `self.state`, an array with a row for each copy of the
    environment. Checkpoints hold that array.
    """

    def __init__(self, config: VariantConfig, shape: tuple[int, int]) -> None:
        """`shape` is (copies of the environment, action size)."""
        super().__init__(config)
        self.shape = shape
        self.state = np.zeros(shape)

    @abstractmethod
    def draw(self, random: np.random.Generator) -> np.ndarray:
        """The noise of the next step. Draw only from `random`, so that a resume is exact."""

    def restart(self, copies: list[int]) -> None:
        """Forget the past of the copies whose episodes have ended."""
        self.state[copies] = 0


class NoNoise(Noise):
    """Leaves actions as they are, for an actor that draws its own."""

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """Zeros."""
        return np.zeros(self.shape)


class Gaussian(Noise):
    """Independent normal noise at each step."""

    class Config(VariantConfig):
        """The settings of Gaussian noise."""

        sigma: Tunable[NonNegative] = 0.1
        """Standard deviation, for actions in [-1, 1]."""

    config: Config

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """σ · N(0, I)"""
        return self.config.sigma * random.standard_normal(self.shape)


class OrnsteinUhlenbeck(Noise):
    """Noise that is correlated in time, for systems with inertia (Lillicrap et al. 2016)."""

    class Config(VariantConfig):
        """The settings of Ornstein-Uhlenbeck noise."""

        sigma: Tunable[NonNegative] = 0.1
        """Scale of the noise, for actions in [-1, 1]."""
        theta: Tunable[NonNegative] = 0.15
        """The pull toward zero."""
        dt: Tunable[Positive] = 0.01
        """The time that one step takes."""

        @model_validator(mode="after")
        def _check_stable(self) -> OrnsteinUhlenbeck.Config:
            if self.theta * self.dt > 1:
                raise ValueError("noise.theta times noise.dt must be at most 1")
            return self

    config: Config

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """x <- (1 - θ·dt) · x + σ·√dt · N(0, I)"""
        memory = 1 - self.config.theta * self.config.dt
        scale = self.config.sigma * math.sqrt(self.config.dt)
        self.state = memory * self.state + scale * random.standard_normal(self.shape)
        return self.state


NOISES: Registry[Noise] = Registry(
    "noise", Noise, {"none": NoNoise, "gaussian": Gaussian, "ou": OrnsteinUhlenbeck}
)
"""The built-in noises: each class, by its short name."""
