"""TD3 (Fujimoto et al. 2018): twin critics, a smoothed target action, and a delayed actor."""

from __future__ import annotations

import nnabla.functions as F

from nnabla_core import Step
from rl_agents.algorithms.base import Algorithm
from rl_agents.networks import clip, smallest


class Td3(Algorithm):
    def build(self) -> None:
        self.critics = self.new_critics("critic", 2)
        self.target_critics = self.new_critics("target_critic", 2)
        self.target_actor = self.new_actor("target_actor")
        self.targets = [
            (self.target_critics.scope, self.critics.scope),
            (self.target_actor.scope, self.actor.scope),
        ]

    def steps(self) -> list[Step]:
        delay, tau = self.config.td3.delay, self.config.train.tau
        return [self.critic_step(), self.actor_step(every=delay), self.move_targets(tau, delay)]

    def critic_step(self) -> Step:
        b, sigma, limit = self.batch, self.config.td3.target_noise, self.config.td3.noise_clip
        noise = clip(sigma * F.randn(shape=b.a.shape), -limit, limit)
        next_a = clip(self.target_actor(b.next_s) + noise, -1, 1)
        y = b.r + b.discount * smallest(self.target_critics(b.next_s, next_a))
        return self.regression(self.critics, (b.s, b.a), y)

    def actor_step(self, every: int) -> Step:
        b = self.batch
        first_q, _ = self.critics(b.s, self.actor(b.s))
        loss = -F.mean(first_q)
        return Step("actor", b.inputs, {"actor_loss": loss}, loss, self.actor_solver(), every=every)
