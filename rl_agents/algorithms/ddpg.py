"""DDPG (Lillicrap et al. 2016)."""

from __future__ import annotations

import nnabla.functions as F

from nnabla_core import Step
from rl_agents.algorithms.base import Algorithm


class Ddpg(Algorithm):
    def build(self) -> None:
        self.critic = self.new_critics("critic", 1)
        self.target_critic = self.new_critics("target_critic", 1)
        self.target_actor = self.new_actor("target_actor")
        self.targets = [
            (self.target_critic.scope, self.critic.scope),
            (self.target_actor.scope, self.actor.scope),
        ]

    def steps(self) -> list[Step]:
        return [self.critic_step(), self.actor_step(), self.move_targets(self.config.train.tau)]

    def critic_step(self) -> Step:
        b = self.batch
        (next_q,) = self.target_critic(b.next_s, self.target_actor(b.next_s))
        return self.regression(self.critic, (b.s, b.a), y=b.r + b.discount * next_q)

    def actor_step(self) -> Step:
        b = self.batch
        (q,) = self.critic(b.s, self.actor(b.s))
        loss = -F.mean(q)
        return Step("actor", b.inputs, {"actor_loss": loss}, loss, self.actor_solver())
