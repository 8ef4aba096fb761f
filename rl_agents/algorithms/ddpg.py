"""DDPG (Lillicrap et al. 2016, algorithm 1)."""

from __future__ import annotations

import nnabla.functions as F

from nnabla_core import Step
from rl_agents.algorithms.base import Algorithm, Learner


class Ddpg(Algorithm):
    """Deep deterministic policy gradient: one critic, and an actor that climbs it."""

    def steps(self, learner: Learner) -> list[Step]:
        """The critic, the actor, then the targets."""
        b = learner.batch
        critic = self.networks.critics("critic", 1)
        target_critic = self.networks.target_of(critic)
        target_actor = self.networks.target_of(self.actor)

        (next_q,) = target_critic(b.next_s, target_actor(b.next_s))
        y = b.r + b.discount * next_q
        (q,) = critic(b.s, self.actor(b.s))
        return [
            learner.regression(critic.scope, critic(b.s, b.a), y),
            learner.actor_step(self.actor.scope, -F.mean(q)),
            learner.move_targets(),
        ]
