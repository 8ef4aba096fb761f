"""Off-policy agents as nnabla graphs, for Gymnasium environments."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)
from rl_agents.algorithms import ALGORITHMS
from rl_agents.algorithms.base import Algorithm, Batch, Learner, Networks
from rl_agents.algorithms.sac import Temperature
from rl_agents.commands.train import train
from rl_agents.config import AgentConfig
from rl_agents.encoders import ENCODERS, Encoder
from rl_agents.environments.observations import Part
from rl_agents.hooks import Progress
from rl_agents.model import Policy, load
from rl_agents.networks import Actor, Critics, GaussianActor
from rl_agents.noise import NOISES, Noise

__all__ = [
    "ALGORITHMS",
    "ENCODERS",
    "NOISES",
    "Actor",
    "AgentConfig",
    "Algorithm",
    "Batch",
    "Critics",
    "Encoder",
    "GaussianActor",
    "Learner",
    "Networks",
    "Noise",
    "Part",
    "Policy",
    "Progress",
    "Temperature",
    "load",
    "train",
]
