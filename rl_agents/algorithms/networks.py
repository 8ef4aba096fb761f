"""What an algorithm makes its networks with."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, TypeVar

import nnabla as nn

from nnabla_core import Engine, Scope, move_toward
from rl_agents.encoders import ENCODERS
from rl_agents.environments.spaces import Spaces
from rl_agents.networks.actors import Actor
from rl_agents.networks.critics import Critics

if TYPE_CHECKING:  # the config is composed of the algorithms' own
    from rl_agents.config import ModelConfig

_A = TypeVar("_A", bound=Actor)
_N = TypeVar("_N")


class Networks:
    """Makes an algorithm's networks, sized for the environment and the `model` settings."""

    def __init__(self, engine: Engine, spaces: Spaces, config: ModelConfig) -> None:
        self._engine = engine
        self.action_size = spaces.action_size
        self.widths = config.widths
        self.critic_widths = config.critic_widths or config.widths
        self.targets: list[tuple[Scope, Scope]] = []
        """(a target network, the network that it follows)"""

        statistics = engine.scope("normaliser")
        # A solver trains one scope, so the encoder lies inside that of the critics.
        self._critic_scope = engine.scope("critic")
        self.encoder = ENCODERS.build(
            config.encoder,
            self._critic_scope / "encoder",
            spaces.parts,
            statistics if config.normalise else None,
        )
        self.feature_size: int = self.encoder(self.encoder.inputs(1)).shape[1]

    def scope(self, name: str) -> Scope:
        """A new scope that checkpoints hold, for a network or other state of your own."""
        return self._critic_scope if name == "critic" else self._engine.scope(name)

    def actor(self, actor_type: type[_A], name: str = "actor") -> _A:
        """A new actor of this class."""
        return actor_type(self.scope(name), self.feature_size, self.widths, self.action_size)

    def critics(self, name: str, count: int, of_action: bool = True, outputs: int = 1) -> Critics:
        """`count` new networks Q(s, a), or V(s) if not `of_action`."""
        input_size = self.feature_size + self.action_size if of_action else self.feature_size
        return Critics(self.scope(name), input_size, self.critic_widths, count, outputs)

    def target_of(self, network: _N) -> _N:
        """A copy of a network, whose weights `Learner.move_targets` moves toward the original's.

        The network may be any object that builds its graph inside its attribute `scope`.
        """
        target: Any = copy.copy(network)
        source = target.scope
        target.scope = self._engine.add(source.clone(f"target_{source.name}"))
        self.targets.append((target.scope, source))
        return target

    def toward_sources(self, rate: float) -> list[nn.Variable]:
        """The assigns that move every target this fraction of the way to its source."""
        return [move_toward(target, source, rate) for target, source in self.targets]
