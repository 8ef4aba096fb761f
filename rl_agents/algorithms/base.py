"""What the algorithms share: the batch, the making of networks, and the target updates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Callable, ClassVar

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Adam, Scope, Step, detach, move_toward
from rl_agents.config import AgentConfig
from rl_agents.networks import Actor, Critics
from rl_agents.normaliser import Normaliser


class Batch:
    """Transitions from the replay buffer. `discount` is γⁿ, or 0 if the episode terminated."""

    def __init__(self, size: int, features: int, actions: int, normaliser: Normaliser) -> None:
        observation, next_observation = nn.Variable((size, features)), nn.Variable((size, features))
        self.s, self.next_s = normaliser(observation), normaliser(next_observation)
        self.a = nn.Variable((size, actions))
        self.r, self.discount = nn.Variable((size, 1)), nn.Variable((size, 1))
        self.inputs = {
            "observation": observation,
            "action": self.a,
            "reward": self.r,
            "next_observation": next_observation,
            "discount": self.discount,
        }


class Algorithm(ABC):
    actor_type: ClassVar[type[Actor]] = Actor

    def __init__(
        self, new_scope: Callable[[str], Scope], features: int, actions: int, config: AgentConfig
    ) -> None:
        self.new_scope, self.config = new_scope, config
        self.features, self.actions = features, actions
        self.normaliser = Normaliser(new_scope("normaliser"), features, config.model.normalise)
        self.batch = Batch(config.train.batch_size, features, actions, self.normaliser)
        self.actor = self.new_actor("actor")
        self.targets: list[tuple[Scope, Scope]] = []
        """(a target network, the network that it follows)"""
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the networks other than the actor, and list the targets."""

    @abstractmethod
    def steps(self) -> list[Step]:
        """One update."""

    def new_actor(self, name: str) -> Actor:
        hidden = self.config.model.hidden
        return self.actor_type(self.new_scope(name), self.features, hidden, self.actions)

    def new_critics(self, name: str, count: int, of_action: bool = True) -> Critics:
        hidden = self.config.model.critic_hidden or self.config.model.hidden
        features = self.features + (self.actions if of_action else 0)
        return Critics(self.new_scope(name), features, hidden, count)

    def regression(
        self, critics: Critics, arguments: tuple[nn.Variable, ...], y: nn.Variable
    ) -> Step:
        """Fit each of the critics to y: the loss is the sum of their mean squared errors."""
        name, values = critics.scope.name, critics(*arguments)
        loss = sum(F.mean((value - detach(y)) ** 2) for value in values)
        outputs = {f"{name}_loss": loss, f"estimate/{name}": F.mean(values[0])}
        solver = Adam(critics.scope, self.config.train.critic_rate)
        return Step(name, self.batch.inputs, outputs, loss, solver)

    def actor_solver(self) -> Adam:
        return Adam(self.actor.scope, self.config.train.actor_rate)

    def move_targets(self, rate: float, every: int = 1) -> Step:
        """At rate 1, this is the hard sync."""
        assigns = [move_toward(target, source, rate) for target, source in self.targets]
        return Step("targets", assigns=assigns, every=every)
