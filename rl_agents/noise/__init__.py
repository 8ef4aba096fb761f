"""Exploration noise, added to the actor's actions in training."""

from nnabla_core.config import Registry
from rl_agents.noise.base import Noise
from rl_agents.noise.gaussian import Gaussian
from rl_agents.noise.none import NoNoise
from rl_agents.noise.ornstein_uhlenbeck import OrnsteinUhlenbeck

NOISES: Registry[Noise] = Registry(
    "noise", Noise, {"none": NoNoise, "gaussian": Gaussian, "ou": OrnsteinUhlenbeck}, tag="kind"
)
"""The built-in noises: each class, by its short name."""
