"""TD3+BC (Fujimoto and Gu 2021), for learning from recorded data alone."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from nnabla_core import detach
from nnabla_core.config import NonNegative, Tunable
from rl_agents.algorithms.learner import Batch
from rl_agents.algorithms.td3 import Td3
from rl_agents.networks.critics import Critics


class Td3Bc(Td3):
    """TD3 whose actor also stays close to the actions in the data."""

    class Config(Td3.Config):
        """TD3's settings, and the balance between the two terms."""

        former_keys = {}

        alpha: Tunable[NonNegative] = 2.5
        """Weight of the critic against behaviour cloning. 0 is cloning alone."""

    config: Config

    def actor_loss(self, b: Batch, critics: Critics) -> nn.Variable:
        """-λ Q₁(s, π(s)) + (π(s) - a)², with λ = α / mean |Q₁| (equations 3 and 5)."""
        action = self.actor(b.s)
        first_q, _ = critics(b.s, action)
        scale = detach(F.mean(F.abs(first_q)))
        return -self.config.alpha * F.mean(first_q) / scale + F.mean((action - b.a) ** 2)
