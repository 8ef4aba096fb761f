"""The contract of an algorithm."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

from nnabla_core import Step
from nnabla_core.config import Variant, VariantConfig
from rl_agents.algorithms.learner import Learner
from rl_agents.algorithms.networks import Networks
from rl_agents.networks.actors import Actor


class Algorithm(Variant):
    """An off-policy algorithm: an actor, and the steps of one update.

    The constructor makes only what acts, because `load` calls nothing else. The critics and the
    targets are made in `steps`.
    """

    actor_type: ClassVar[type[Actor]] = Actor

    def __init__(self, config: VariantConfig, networks: Networks) -> None:
        super().__init__(config)
        self.networks = networks
        self.actor = networks.actor(self.actor_type)

    @abstractmethod
    def steps(self, learner: Learner) -> list[Step]:
        """The steps of one update on `learner.batch`, in the order that they run."""
