"""Soft actor-critic with a value network (Haarnoja et al. 2018, first paper, algorithm 1)."""

from __future__ import annotations

import nnabla.functions as F

from nnabla_core import Step
from nnabla_core.config import NonNegative, Positive, Tunable, VariantConfig
from rl_agents.algorithms.base import Algorithm
from rl_agents.algorithms.learner import Learner
from rl_agents.networks.actors import GaussianActor


class SacV(Algorithm):
    """SAC as first published: only a value network has a target, and rewards are scaled."""

    class Config(VariantConfig):
        """The settings of SAC with a value network."""

        former_keys = {
            "sac_v.reward_scale": "reward_scale",
            "sac_v.policy_penalty": "policy_penalty",
        }

        reward_scale: Positive = 5.0
        """Multiplies rewards; the inverse of a temperature."""
        policy_penalty: Tunable[NonNegative] = 0.001
        """Weight of the L2 penalty on the policy's mean and log standard deviation."""

    config: Config
    actor_type = GaussianActor
    actor: GaussianActor

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the value network, the actor, then the target."""
        b = learner.batch
        critics = self.networks.critics("critic", 2)
        value = self.networks.critics("value", 1, of_action=False)
        target_value = self.networks.target_of(value)

        (next_v,) = target_value(b.next_s)
        y = self.config.reward_scale * b.r + b.discount * next_v  # equation 8

        a, log_prob, _, _ = self.actor.sample(b.s)
        soft_value = F.minimum2(*critics(b.s, a)) - log_prob  # equation 5

        a, log_prob, mean, log_std = self.actor.sample(b.s)
        penalty = 0.5 * self.config.policy_penalty * F.mean(mean**2 + log_std**2)
        actor_loss = F.mean(log_prob - F.minimum2(*critics(b.s, a))) + penalty  # equation 12
        return [
            learner.regression(critics.scope, critics(b.s, b.a), y),
            learner.regression(value.scope, value(b.s), soft_value),
            learner.actor_step(self.actor.scope, actor_loss, {"entropy": -F.mean(log_prob)}),
            learner.move_targets(),
        ]
