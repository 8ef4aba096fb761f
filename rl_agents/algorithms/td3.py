"""TD3 (Fujimoto et al. 2018, algorithm 1), and TD3+BC (Fujimoto and Gu 2021)."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Step, detach
from nnabla_core.config import Count, NonNegative, Tunable, VariantConfig
from rl_agents.algorithms.base import Algorithm, Batch, Learner
from rl_agents.networks import Critics, clip


class Td3(Algorithm):
    """DDPG with twin critics, a smoothed target action, and a delayed actor."""

    class Config(VariantConfig):
        """The settings of TD3."""

        delay: Count = 2
        """Critic updates for each update of the actor and the targets."""
        target_noise: Tunable[NonNegative] = 0.2
        """Standard deviation of the noise on the target action."""
        noise_clip: Tunable[NonNegative] = 0.5
        """That noise is clipped to this magnitude."""

    config: Config

    def steps(self, learner: Learner) -> list[Step]:
        """The critics; and in one update of `delay`, the actor and the targets."""
        b = learner.batch
        critics = self.networks.critics("critic", 2)
        target_critics = self.networks.target_of(critics)
        target_actor = self.networks.target_of(self.actor)

        limit = self.config.noise_clip
        noise = clip(self.config.target_noise * F.randn(shape=b.a.shape), -limit, limit)
        next_a = clip(target_actor(b.next_s) + noise, -1, 1)
        y = b.r + b.discount * F.minimum2(*target_critics(b.next_s, next_a))
        delay = self.config.delay
        return [
            learner.regression(critics.scope, critics(b.s, b.a), y),
            learner.actor_step(self.actor.scope, self.actor_loss(b, critics), every=delay),
            learner.move_targets(every=delay),
        ]

    def actor_loss(self, b: Batch, critics: Critics) -> nn.Variable:
        """-Q₁(s, π(s))"""
        first_q, _ = critics(b.s, self.actor(b.s))
        return -F.mean(first_q)


class Td3Bc(Td3):
    """TD3 whose actor also stays close to the actions in the data, for learning offline."""

    class Config(Td3.Config):
        """TD3's settings, and the balance between the two terms."""

        alpha: Tunable[NonNegative] = 2.5
        """Weight of the critic against behaviour cloning. 0 is cloning alone."""

    config: Config

    def actor_loss(self, b: Batch, critics: Critics) -> nn.Variable:
        """-λ Q₁(s, π(s)) + (π(s) - a)², with λ = α / mean |Q₁| (equations 3 and 5)."""
        action = self.actor(b.s)
        first_q, _ = critics(b.s, action)
        scale = detach(F.mean(F.abs(first_q)))
        return -self.config.alpha * F.mean(first_q) / scale + F.mean((action - b.a) ** 2)
