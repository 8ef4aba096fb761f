"""Truncated quantile critics (Kuznetsov et al. 2020, section 3 and algorithm 1)."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Callable

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field, model_validator

from nnabla_core import Step, constant, detach
from nnabla_core.config import Count, Natural, Positive, Tunable
from nnabla_core.graph import joined
from rl_agents.algorithms.base import Learner
from rl_agents.algorithms.sac import Sac, Temperature
from rl_agents.networks import Critics

VALUE_GAIN = 10.0
"""Multiplies the outputs of a critic with layer norms. Only its last weights can make them grow,
which without a gain is too slow for values in the hundreds."""
NARROW_HUBER = 0.05
"""Where the loss of such a critic turns linear, in units of reward. The unit comes from the first,
random steps. A good controller's errors are far smaller, and squares would drown them in those."""


class _QuantileConfig(Sac.Config):
    """SAC's settings, and those of quantile critics."""

    quantiles: Annotated[int, Field(ge=1, le=1000)] = 25
    """Quantiles that each critic predicts."""
    dropped: Tunable[Natural] = 2
    """The target drops this many of the highest quantiles for each critic."""

    @model_validator(mode="after")
    def _check_some_are_kept(self) -> _QuantileConfig:
        if self.dropped >= self.quantiles:
            raise ValueError("algorithm.dropped must be less than algorithm.quantiles")
        return self


class _QuantileSac(Sac):
    """The update that both algorithms share."""

    config: _QuantileConfig

    def quantile_steps(
        self,
        learner: Learner,
        critics: Critics,
        ordered: Callable[[nn.Variable], nn.Variable],
        gain: float = 1.0,
        kappa: float = 1.0,
    ) -> list[Step]:
        """`ordered` puts the pooled quantiles in rising order. `gain` multiplies the outputs."""
        b = learner.batch
        config = self.config
        target_critics = self.networks.target_of(critics)
        alpha = Temperature(self.networks.scope("temperature"), config.temperature)

        next_a, next_log_prob, _, _ = self.actor.sample(b.next_s)
        pooled = ordered(detach(gain * joined(target_critics(b.next_s, next_a))))
        kept = pooled[:, : critics.count * (config.quantiles - config.dropped)]
        y = detach(b.r + b.discount * (kept - alpha() * next_log_prob))
        quantiles = gain * joined(critics(b.s, b.a))
        midpoints = (np.arange(config.quantiles) + 0.5) / config.quantiles
        critic_loss = quantile_huber_loss(quantiles, np.tile(midpoints, critics.count), y, kappa)

        a, log_prob, _, _ = self.actor.sample(b.s)
        actor_loss = F.mean(alpha() * log_prob) - gain * F.mean(joined(critics(b.s, a)))
        estimate = learner.estimate(critics.scope, F.mean(quantiles))
        return [
            learner.critic_step(critics.scope, critic_loss, estimate),
            *self.policy_steps(learner, actor_loss, -F.mean(log_prob), alpha),
            learner.move_targets(),
        ]


class Tqc(_QuantileSac):
    """SAC whose critics predict quantiles of the return, and whose target drops the highest."""

    class Config(_QuantileConfig):
        """SAC's settings, and those of the critics."""

        critics: Annotated[int, Field(ge=1, le=100)] = 2
        """How many critics there are."""

    config: Config

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the actor, the temperature, then the targets."""
        config = self.config
        critics = self.networks.critics("critic", config.critics, outputs=config.quantiles)
        return self.quantile_steps(learner, critics, partial(F.sort, axis=1))


class TqcSingle(_QuantileSac):
    """TQC with one critic, which has layer norms. An update costs less than one of SAC."""

    class Config(_QuantileConfig):
        """TQC's settings, with other defaults."""

        temperature: Positive = 0.2
        """The weight of the entropy: its first value if it is learned."""
        delay: Count = 2
        """Critic updates for each update of the actor."""
        quantiles: Annotated[int, Field(ge=1, le=1000)] = 16
        """Quantiles that the critic predicts."""
        dropped: Tunable[Natural] = 3
        """The target drops this many of the highest quantiles, since no twin curbs the critic."""

    def steps(self, learner: Learner) -> list[Step]:
        """The critic, the actor, the temperature, then the target."""
        critic = self.networks.critics("critic", 1, outputs=self.config.quantiles, layer_norm=True)
        # Each output learns its own level, so one critic's need no sorting.
        return self.quantile_steps(learner, critic, lambda pooled: pooled, VALUE_GAIN, NARROW_HUBER)


def quantile_huber_loss(
    quantiles: nn.Variable, levels: np.ndarray, y: nn.Variable, kappa: float = 1.0
) -> nn.Variable:
    """The mean of |τ - [u < 0]| · Huber(u) / κ over all pairs in each row, with u = y - quantile.

    `quantiles` is (batch, M), with the levels τ (M,). `y` is (batch, K).
    """
    batch_size = y.shape[0]
    u = F.reshape(y, (batch_size, 1, -1)) - F.reshape(quantiles, (batch_size, -1, 1))
    magnitude = F.abs(u)
    inner = F.minimum_scalar(magnitude, kappa)
    huber = inner * (magnitude - 0.5 * inner)
    weight = F.abs(constant(levels.reshape(1, -1, 1)) - F.less_scalar(detach(u), 0))
    return F.mean(weight * huber) / kappa
