"""Soft actor-critic (Haarnoja et al. 2018, second paper, algorithm 1)."""

from __future__ import annotations

from typing import Optional

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Step
from nnabla_core.config import Count, Positive, Tunable, VariantConfig
from rl_agents.algorithms.base import Algorithm
from rl_agents.algorithms.learner import Learner
from rl_agents.algorithms.temperature import Temperature
from rl_agents.networks.actors import GaussianActor


class Sac(Algorithm):
    """Twin critics, and a stochastic actor that is also rewarded for its entropy."""

    class Config(VariantConfig):
        """The settings of SAC."""

        former_keys = {
            "sac.temperature": "temperature",
            "sac.learn_temperature": "learn_temperature",
            "sac.target_entropy": "target_entropy",
        }

        temperature: Positive = 1.0
        """The weight of the entropy: its first value if it is learned."""
        learn_temperature: bool = True
        """Move the temperature so as to hold the entropy at its target."""
        target_entropy: Tunable[Optional[float]] = None
        """By default minus the number of action dimensions."""
        delay: Count = 1
        """Critic updates for each update of the actor."""

    config: Config
    actor_type = GaussianActor
    actor: GaussianActor
    entropy_per_dimension = -1.0

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the actor, the temperature, then the targets."""
        b = learner.batch
        critics = self.networks.critics("critic", 2)
        target_critics = self.networks.target_of(critics)
        alpha = Temperature(self.networks.scope("temperature"), self.config.temperature)

        next_a, next_log_prob, _, _ = self.actor.sample(b.next_s)
        next_v = F.minimum2(*target_critics(b.next_s, next_a)) - alpha() * next_log_prob
        y = b.r + b.discount * next_v

        a, log_prob, _, _ = self.actor.sample(b.s)
        actor_loss = F.mean(alpha() * log_prob - F.minimum2(*critics(b.s, a)))
        return [
            learner.regression(critics.scope, critics(b.s, b.a), y),
            *self.policy_steps(learner, actor_loss, -F.mean(log_prob), alpha),
            learner.move_targets(),
        ]

    def policy_steps(
        self, learner: Learner, loss: nn.Variable, entropy: nn.Variable, alpha: Temperature
    ) -> list[Step]:
        """The actor's step, and the temperature's if it is learned."""
        outputs = {"entropy": entropy}
        assigns = [alpha.remember(entropy)]
        delay = self.config.delay
        steps = [learner.actor_step(self.actor.scope, loss, outputs, assigns, every=delay)]
        if self.config.learn_temperature:
            target_entropy = self.config.target_entropy
            if target_entropy is None:
                target_entropy = self.entropy_per_dimension * self.networks.action_size
            steps.append(alpha.step(target_entropy, learner.actor_learning_rate, every=delay))
        return steps
