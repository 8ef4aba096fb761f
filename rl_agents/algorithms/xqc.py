"""SAC with normalised, categorical critics, after XQC (Palenicek et al. 2025).

Unlike the paper's, the actor is SAC's own, and rewards are scaled by their root mean square in
the batches rather than by the spread of the episodes' returns. So it needs no episodes, and also
serves relabelled goals and demonstrations.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Callable, NamedTuple, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.initializer import NormalInitializer
from nnabla.parameter import get_parameter_or_create
from pydantic import Field

from nnabla_core import Scope, Step, assign_all, constant, detach
from nnabla_core.config import Count, Positive, Tunable
from nnabla_core.graph import joined
from rl_agents.algorithms.base import Learner
from rl_agents.algorithms.sac import Sac, Temperature
from rl_agents.networks import clip

LARGEST_VALUE = 5.0
"""The atoms span plus and minus this."""
TYPICAL_VALUE = 2.0
"""Rewards are scaled so that one of typical size, received for ever, is worth this."""
_SLOWEST_RATE = 0.001  # of the rewards' running mean square
_STATISTICS_RATE = 0.01  # of the batch normalisation's running moments
_EPSILON = 1e-3


class Xqc(Sac):
    """SAC whose critics have batch normalisation, and predict a distribution over fixed atoms."""

    class Config(Sac.Config):
        """SAC's settings, with other defaults, and the number of atoms."""

        temperature: Positive = 0.5
        """The weight of the entropy, in typical rewards: its first value if it is learned."""
        target_entropy: Tunable[Optional[float]] = None
        """By default minus half the number of action dimensions."""
        delay: Count = 3
        """Critic updates for each update of the actor."""
        atoms: Annotated[int, Field(ge=2, le=2000)] = 101
        """How many evenly spaced values a return can take."""

    config: Config
    entropy_per_dimension = -0.5

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, their projection, the actor, the temperature, then the targets."""
        b = learner.batch
        size = b.s.shape[0]
        networks = self.networks
        atoms = np.linspace(-LARGEST_VALUE, LARGEST_VALUE, self.config.atoms)
        critics = NormalisedCritics(
            networks.scope("critic"),
            networks.scope("critic_statistics"),
            networks.feature_size + networks.action_size,
            networks.critic_widths,
            len(atoms),
        )
        target_critics = networks.target_of(critics)
        typical_reward = TYPICAL_VALUE / learner.horizon
        alpha = Temperature(networks.scope("temperature"), self.config.temperature * typical_reward)
        scale, update_scale = self.reward_scale(b.r, typical_reward)

        # As in CrossQ, both ends of the transitions share one batch, and so its moments.
        next_a, next_log_prob, _, _ = self.actor.sample(b.next_s)
        both = F.concatenate(joined([b.s, b.a]), detach(joined([b.next_s, next_a])), axis=0)
        logits, update_statistics = critics.on_batch(both)
        target_logits, _ = target_critics.on_batch(both)

        next_prob = lower_distribution(F.softmax(target_logits[:, size:], axis=2), atoms)
        returns = b.r / scale + b.discount * (constant([atoms]) - alpha() * next_log_prob)
        y = detach(projected(returns, next_prob, atoms))
        log_prob = F.log_softmax(logits[:, :size], axis=2)
        critic_loss = -F.sum(F.reshape(y, (1, *y.shape)) * log_prob) / size
        value = F.mean(expectations(F.exp(log_prob), atoms)[0] * scale)
        estimate = learner.estimate(critics.scope, value)

        a, a_log_prob, _, _ = self.actor.sample(b.s)
        q1, q2 = expectations(F.softmax(critics(joined([b.s, a])), axis=2), atoms)
        actor_loss = F.mean(alpha() * a_log_prob - F.minimum2(q1, q2))
        assigns = [update_statistics, update_scale]
        return [
            learner.critic_step(critics.scope, critic_loss, estimate, assigns),
            Step("projection", assigns=[critics.project_weights()]),
            *self.policy_steps(learner, actor_loss, -F.mean(a_log_prob), alpha),
            learner.move_targets(),
        ]

    def reward_scale(self, r: nn.Variable, typical: float) -> tuple[nn.Variable, nn.Variable]:
        """(the divisor (1, 1) that makes rewards' size `typical`; an assign for this batch)"""
        scope = self.networks.scope("rewards")
        count = scope.buffer("count", [[0]])
        old = scope.buffer("mean_square", [[0]])
        rate = F.maximum_scalar(1 / (count + 1), _SLOWEST_RATE)
        new = old + rate * (F.mean(r**2, axis=0, keepdims=True) - old)
        scale = new**0.5 / typical + 1e-8
        return scale, assign_all([(old, new), (count, count + 1)])


def expectations(prob: nn.Variable, atoms: np.ndarray) -> list[nn.Variable]:
    """(2, batch, atoms) -> each critic's mean, as (batch, 1)."""
    means = F.sum(prob * constant([[atoms]]), axis=2, keepdims=True)
    return [means[0], means[1]]


def lower_distribution(prob: nn.Variable, atoms: np.ndarray) -> nn.Variable:
    """(2, batch, atoms) -> for each row, the distribution of the critic with the lower mean."""
    first, second = expectations(prob, atoms)
    is_first = F.broadcast(F.less_equal(first, second), prob.shape[1:])
    return F.where(is_first, prob[0], prob[1])


def projected(values: nn.Variable, prob: nn.Variable, atoms: np.ndarray) -> nn.Variable:
    """Share each value's probability between its two atoms (Bellemare et al. 2017, equation 7).

    `values` and `prob` are (batch, atoms), and so is the result.
    """
    batch_size = values.shape[0]
    values = F.reshape(clip(values, atoms[0], atoms[-1]), (batch_size, 1, -1))
    distance = F.abs(values - constant(atoms.reshape(1, -1, 1))) / (atoms[1] - atoms[0])
    return F.sum(F.relu(1 - distance) * F.reshape(prob, (batch_size, 1, -1)), axis=2)


class LayerMoments(NamedTuple):
    """The mean and variance of each feature of a layer, as (critics, 1, features)."""

    mean: nn.Variable
    variance: nn.Variable


class NormalisedCritics:
    """Twin networks from (batch, features) to logits (2, batch, outputs).

    The input is normalised, and so is each hidden layer before its ReLU.
    """

    def __init__(
        self, scope: Scope, statistics: Scope, input_size: int, widths: Sequence[int], outputs: int
    ) -> None:
        """`statistics` holds the running moments, which a target network has no use for."""
        self.scope = scope
        self.widths = widths
        self.outputs = outputs
        self._running = [
            LayerMoments(
                statistics.buffer(f"norm{layer}/mean", np.zeros((2, 1, size))),
                statistics.buffer(f"norm{layer}/variance", np.ones((2, 1, size))),
            )
            for layer, size in enumerate([input_size, *widths])
        ]
        self(nn.Variable((1, input_size)))  # creates the parameters

    def __call__(self, x: nn.Variable) -> nn.Variable:
        """The logits under the running moments, so that each row depends on itself alone."""
        return self._logits(x, lambda layer, _: self._running[layer])

    def on_batch(self, x: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
        """(the logits under this batch's own moments; an assign that updates the running ones)"""
        updates = []

        def measure(layer: int, h: nn.Variable) -> LayerMoments:
            mean = F.mean(h, axis=1, keepdims=True)
            moments = LayerMoments(mean, F.mean((h - mean) ** 2, axis=1, keepdims=True))
            for old, new in zip(self._running[layer], moments):
                updates.append((old, old + _STATISTICS_RATE * (new - old)))
            return moments

        logits = self._logits(x, measure)
        return logits, assign_all(updates)

    def project_weights(self) -> nn.Variable:
        """An assign that gives each unit's weights length 1, so the effective rate holds."""
        matrices = [w for name, w in self.scope.parameters().items() if name.startswith("matrix")]
        return assign_all((w, w * F.sum(w**2, axis=1, keepdims=True) ** -0.5) for w in matrices)

    def _logits(
        self, x: nn.Variable, moments_of: Callable[[int, nn.Variable], LayerMoments]
    ) -> nn.Variable:
        h = F.stack(x, x)
        with self.scope:
            for layer, width in enumerate([*self.widths, self.outputs]):
                h = _normalised(h, moments_of(layer, h), f"norm{layer}")
                if layer > 0:  # a shift of the input would be undone by the next normalisation
                    shift = get_parameter_or_create(f"norm{layer}/shift", (2, 1, h.shape[2]))
                    h = F.relu(h + shift)
                size = h.shape[2]
                normal = NormalInitializer(size**-0.5)
                h = F.batch_matmul(
                    h, get_parameter_or_create(f"matrix{layer}", (2, size, width), normal)
                )
            return h + get_parameter_or_create("bias", (2, 1, self.outputs))


def _normalised(h: nn.Variable, moments: LayerMoments, name: str) -> nn.Variable:
    shape = moments.mean.shape
    gain = get_parameter_or_create(f"{name}/gain", shape, np.ones(shape, np.float32))
    return (h - moments.mean) * (gain * (moments.variance + _EPSILON) ** -0.5)
