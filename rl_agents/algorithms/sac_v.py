"""Soft actor-critic with a value network (Haarnoja et al. 2018, first paper)."""

from __future__ import annotations

import nnabla.functions as F

from nnabla_core import Step
from rl_agents.algorithms.base import Algorithm
from rl_agents.networks import GaussianActor, smallest


class SacV(Algorithm):
    actor_type = GaussianActor
    actor: GaussianActor

    def build(self) -> None:
        self.critics = self.new_critics("critic", 2)
        self.value = self.new_critics("value", 1, of_action=False)
        self.target_value = self.new_critics("target_value", 1, of_action=False)
        self.targets = [(self.target_value.scope, self.value.scope)]

    def steps(self) -> list[Step]:
        targets = self.move_targets(self.config.train.tau)
        return [self.critic_step(), self.value_step(), self.actor_step(), targets]

    def critic_step(self) -> Step:
        b = self.batch
        (next_v,) = self.target_value(b.next_s)
        y = self.config.sac_v.reward_scale * b.r + b.discount * next_v
        return self.regression(self.critics, (b.s, b.a), y)

    def value_step(self) -> Step:
        b = self.batch
        a, log_prob, _, _ = self.actor.sample(b.s)
        return self.regression(self.value, (b.s,), y=smallest(self.critics(b.s, a)) - log_prob)

    def actor_step(self) -> Step:
        b = self.batch
        a, log_prob, mean, log_std = self.actor.sample(b.s)
        penalty = 0.5 * self.config.sac_v.policy_penalty * F.mean(mean**2 + log_std**2)
        loss = F.mean(log_prob - smallest(self.critics(b.s, a))) + penalty
        outputs = {"actor_loss": loss, "entropy": -F.mean(log_prob)}
        return Step("actor", b.inputs, outputs, loss, self.actor_solver())
