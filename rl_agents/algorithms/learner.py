"""What an algorithm builds the steps of an update with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope, Step, detach
from nnabla_core.optimizers import Solver
from rl_agents.algorithms.networks import Networks

if TYPE_CHECKING:  # the config is composed of the algorithms' own
    from rl_agents.config import TrainConfig

_LONGEST_HORIZON = 1000


@dataclass(frozen=True)
class Batch:
    """Transitions from the replay buffer, as variables with a row for each."""

    s: nn.Variable
    """(batch, features), the encoded observation."""
    a: nn.Variable
    """(batch, action size), in [-1, 1]."""
    r: nn.Variable
    """(batch, 1), the discounted sum of n rewards."""
    next_s: nn.Variable
    """(batch, features), the encoded observation n steps later."""
    discount: nn.Variable
    """(batch, 1), γⁿ, or 0 if the episode terminated."""
    inputs: Mapping[str, nn.Variable]
    """The inputs of a Step that uses any of these."""


class Learner:
    """Holds the batch, and turns losses into steps with the `train` settings' rates."""

    def __init__(
        self, networks: Networks, config: TrainConfig, progress: Callable[[], float] | None = None
    ) -> None:
        """`progress` gives the share of the run that is done, by which the rates fall."""
        self._networks = networks
        self._config = config
        self._progress = progress or (lambda: 0.0)
        self.actor_learning_rate = self._falling(config.actor_learning_rate)
        self.critic_learning_rate = self._falling(config.critic_learning_rate)
        self.horizon = 1 / max(1 - config.gamma**config.n_step, 1 / _LONGEST_HORIZON)
        """What a reward of 1 in every transition is worth."""
        self.batch = _new_batch(networks, config.batch_size)

    def critic_step(
        self,
        scope: Scope,
        loss: nn.Variable,
        outputs: Mapping[str, nn.Variable] | None = None,
        assigns: Sequence[nn.Variable] = (),
    ) -> Step:
        """Minimise a loss over this scope at the critics' rate. It is logged, with `outputs`."""
        return self._step(scope, self.critic_learning_rate, loss, outputs or {}, assigns)

    def regression(self, scope: Scope, estimates: Sequence[nn.Variable], y: nn.Variable) -> Step:
        """A critic step that fits each estimate to y, by the sum of their mean squared errors."""
        loss = sum(F.mean((estimate - detach(y)) ** 2) for estimate in estimates)
        return self.critic_step(scope, loss, {f"estimate/{scope.name}": F.mean(estimates[0])})

    def actor_step(
        self,
        scope: Scope,
        loss: nn.Variable,
        outputs: Mapping[str, nn.Variable] | None = None,
        assigns: Sequence[nn.Variable] = (),
        every: int = 1,
    ) -> Step:
        """Minimise a loss over this scope at the actor's rate, in one update of `every`."""
        return self._step(scope, self.actor_learning_rate, loss, outputs or {}, assigns, every)

    def move_targets(self, every: int = 1) -> Step:
        """Move each network made by `Networks.target_of` toward its source, by train.tau."""
        return Step("targets", assigns=self._networks.toward_sources(self._config.tau), every=every)

    def _falling(self, first: float) -> Callable[[int], float]:
        return lambda _: first * (1 - self._config.learning_rate_fall * self._progress())

    def _step(
        self,
        scope: Scope,
        rate: Callable[[int], float],
        loss: nn.Variable,
        outputs: Mapping[str, nn.Variable],
        assigns: Sequence[nn.Variable] = (),
        every: int = 1,
    ) -> Step:
        solver = Solver(scope, rate, optimizer=self._config.optimizer)
        outputs = {f"{scope.name}_loss": loss, **outputs}
        return Step(scope.name, self.batch.inputs, outputs, loss, solver, assigns, every)


def _new_batch(networks: Networks, size: int) -> Batch:
    encoder = networks.encoder
    observation = encoder.inputs(size)
    next_observation = encoder.inputs(size)
    inputs = {
        **observation,
        "action": nn.Variable((size, networks.action_size)),
        "reward": nn.Variable((size, 1)),
        **{f"next_{name}": variable for name, variable in next_observation.items()},
        "discount": nn.Variable((size, 1)),
    }
    return Batch(
        s=encoder(observation),
        a=inputs["action"],
        r=inputs["reward"],
        next_s=encoder(next_observation),
        discount=inputs["discount"],
        inputs=inputs,
    )
