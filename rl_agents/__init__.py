"""DDPG, TD3 and SAC as nnabla graphs, for Gymnasium environments with continuous actions."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)
from rl_agents.config import AgentConfig
from rl_agents.policy import Policy, load
from rl_agents.training import train

__all__ = ["AgentConfig", "Policy", "load", "train"]
