"""Soft actor-critic for discrete actions (Christodoulou 2019, section 3)."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Step
from nnabla_core.config import Fraction, Positive, Tunable, VariantConfig
from rl_agents.algorithms.base import Algorithm
from rl_agents.algorithms.learner import Learner
from rl_agents.algorithms.temperature import Temperature
from rl_agents.networks.actors import CategoricalActor
from rl_agents.networks.critics import Critics


class SacDiscrete(Algorithm):
    """SAC whose critics value every action at once, so that expectations are exact sums."""

    class Config(VariantConfig):
        """The settings of discrete SAC."""

        temperature: Positive = 0.2
        """The weight of the entropy: its first value if it is learned."""
        learn_temperature: bool = True
        """Move the temperature so as to hold the entropy at its target."""
        entropy_share: Tunable[Fraction] = 0.5
        """The target entropy, as a share of that of a uniform choice."""

    config: Config
    actor_type = CategoricalActor
    actor: CategoricalActor

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the actor, the temperature, then the targets. `b.a` is one-hot."""
        b = learner.batch
        choices = self.networks.action_size
        critics = self.networks.critics("critic", 2, of_action=False, outputs=choices)
        target_critics = self.networks.target_of(critics)
        alpha = Temperature(self.networks.scope("temperature"), self.config.temperature)

        next_v, _ = self.soft_value(target_critics, b.next_s, alpha())
        estimates = [F.sum(q * b.a, axis=1, keepdims=True) for q in critics(b.s)]
        v, entropy = self.soft_value(critics, b.s, alpha())
        steps = [
            learner.regression(critics.scope, estimates, y=b.r + b.discount * next_v),
            learner.actor_step(
                self.actor.scope, -F.mean(v), {"entropy": entropy}, [alpha.remember(entropy)]
            ),
        ]
        if self.config.learn_temperature:
            target_entropy = self.config.entropy_share * math.log(choices)
            steps.append(alpha.step(target_entropy, learner.actor_learning_rate))
        return [*steps, learner.move_targets()]

    def soft_value(
        self, critics: Critics, s: nn.Variable, alpha: nn.Variable
    ) -> tuple[nn.Variable, nn.Variable]:
        """(V(s) = Σ π (min Q - α log π) as (batch, 1); the policy's mean entropy)"""
        log_prob = self.actor.log_probabilities(s)
        prob = F.exp(log_prob)
        value = F.sum(prob * (F.minimum2(*critics(s)) - alpha * log_prob), axis=1, keepdims=True)
        return value, -F.mean(F.sum(prob * log_prob, axis=1))
