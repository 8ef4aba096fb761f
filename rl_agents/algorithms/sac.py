"""Soft actor-critic with a learned or fixed temperature (Haarnoja et al. 2018, second paper)."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Adam, Step, detach
from rl_agents.algorithms.base import Algorithm
from rl_agents.networks import GaussianActor, smallest


class Sac(Algorithm):
    actor_type = GaussianActor
    actor: GaussianActor

    def build(self) -> None:
        self.critics = self.new_critics("critic", 2)
        self.target_critics = self.new_critics("target_critic", 2)
        self.targets = [(self.target_critics.scope, self.critics.scope)]
        first = np.full((1, 1), math.log(self.config.sac.temperature), np.float32)
        with self.new_scope("temperature") as self.temperature:
            self.log_alpha = nn.parameter.get_parameter_or_create("log_alpha", (1, 1), first)
        # The actor's step leaves its estimate here, which saves the temperature a forward pass.
        self.entropy = self.temperature.buffer("entropy", [[0]])

    def steps(self) -> list[Step]:
        steps = [self.critic_step(), self.actor_step()]
        if self.config.sac.learn_temperature:
            steps.append(self.temperature_step())
        return [*steps, self.move_targets(self.config.train.tau)]

    def alpha(self) -> nn.Variable:
        return detach(F.exp(self.log_alpha))

    def critic_step(self) -> Step:
        b = self.batch
        next_a, log_prob, _, _ = self.actor.sample(b.next_s)
        next_v = smallest(self.target_critics(b.next_s, next_a)) - self.alpha() * log_prob
        return self.regression(self.critics, (b.s, b.a), y=b.r + b.discount * next_v)

    def actor_step(self) -> Step:
        b = self.batch
        a, log_prob, _, _ = self.actor.sample(b.s)
        loss = F.mean(self.alpha() * log_prob - smallest(self.critics(b.s, a)))
        entropy = -F.mean(log_prob, axis=0, keepdims=True)
        outputs = {"actor_loss": loss, "entropy": F.mean(entropy)}
        remember = F.assign(self.entropy, entropy)
        return Step("actor", b.inputs, outputs, loss, self.actor_solver(), [remember])

    def temperature_step(self) -> Step:
        target = self.config.sac.target_entropy
        excess = self.entropy - (-self.actions if target is None else target)
        loss = F.mean(self.log_alpha * excess)
        outputs = {"temperature_loss": loss, "temperature": F.mean(self.alpha())}
        solver = Adam(self.temperature, self.config.train.actor_rate)
        return Step("temperature", {}, outputs, loss, solver)
