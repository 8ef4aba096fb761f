"""Ornstein-Uhlenbeck exploration noise (Lillicrap et al. 2016, section 3)."""

from __future__ import annotations

import math

import numpy as np
from pydantic import model_validator

from nnabla_core.config import NonNegative, Positive, Tunable, VariantConfig
from rl_agents.noise.base import Noise


class OrnsteinUhlenbeck(Noise):
    """Noise that is correlated in time, for systems with inertia."""

    class Config(VariantConfig):
        """The settings of Ornstein-Uhlenbeck noise."""

        former_keys = {"noise.sigma": "sigma", "noise.theta": "theta", "noise.dt": "dt"}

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
