"""Encoders: from the parts of an observation to one vector of features."""

from nnabla_core.config import Registry
from rl_agents.encoders.base import Encoder
from rl_agents.encoders.flat import Flat
from rl_agents.encoders.pixels import Pixels

ENCODERS: Registry[Encoder] = Registry("encoder", Encoder, {"flat": Flat, "pixels": Pixels})
"""The built-in encoders: each class, by its short name."""
