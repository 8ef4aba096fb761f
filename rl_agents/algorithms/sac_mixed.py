"""SAC for several choices at once, alone or beside continuous actions."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Step, UserError, constant, detach
from nnabla_core.config import Count, Fraction, Positive, Tunable, VariantConfig
from rl_agents.algorithms.base import Algorithm, Learner
from rl_agents.algorithms.sac import Temperature
from rl_agents.algorithms.tqc import NARROW_HUBER, VALUE_GAIN, quantile_huber_loss
from rl_agents.networks import Critics, MixedActor

_MOST_OPTIONS = 256
_QUANTILES = 16


class SacMixed(Algorithm):
    """The critic, that of TqcSingle, takes whole actions, so it can learn how their parts combine.

    Each choice gets the exact gradient over its own options, with the rest of the action as it
    was drawn. That takes one more pass of the critic for each option, and none for combinations.
    """

    class Config(VariantConfig):
        """The settings of SAC for mixed actions."""

        temperature: Positive = 0.2
        """The first weight of the entropy. The continuous part and the choices each learn one."""
        entropy_share: Tunable[Fraction] = 0.3
        """The choices' target entropy, as a share of that of choosing evenly."""
        delay: Count = 2
        """Critic updates for each update of the actor."""

    config: Config
    actor_type = MixedActor
    actor: MixedActor

    def steps(self, learner: Learner) -> list[Step]:
        """The critic, the actor, the temperatures, then the target."""
        b = learner.batch
        config = self.config
        critic = self.networks.critics("critic", 1, outputs=_QUANTILES, layer_norm=True)
        target_critic = self.networks.target_of(critic)
        alpha = Temperature(self.networks.scope("temperature"), config.temperature)
        beta = Temperature(self.networks.scope("choice_temperature"), config.temperature)

        next_a, next_log_prob, next_options = self.actor.sample(b.next_s)
        next_q = _quantiles(target_critic, b.next_s, next_a)[:, :-1]
        y = b.r + b.discount * (next_q - alpha() * next_log_prob + beta() * _entropy(next_options))
        quantiles = _quantiles(critic, b.s, b.a)
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        critic_loss = quantile_huber_loss(quantiles, levels, detach(y), NARROW_HUBER)
        estimate = learner.estimate(critic.scope, F.mean(quantiles))

        a, log_prob, options = self.actor.sample(b.s)
        q = _value(critic, b.s, a)
        advantages = detach(self.value_of_each_option(critic, b.s, a) - q)
        gain = F.sum(F.exp(options) * advantages, axis=1, keepdims=True)
        loss = F.mean(alpha() * log_prob - beta() * _entropy(options) - q - gain)

        entropy = F.mean(_entropy(options))
        outputs = {"choice_entropy": entropy}
        assigns = [beta.remember(entropy - config.entropy_share * self.actor.most_entropy(b.s))]
        rate = learner.actor_learning_rate
        temperatures = [beta.step(0.0, rate, config.delay)]
        if self.actor.continuous:
            outputs["entropy"] = -F.mean(log_prob)
            assigns.append(alpha.remember(outputs["entropy"]))
            temperatures.append(alpha.step(-self.actor.continuous, rate, config.delay))
        return [
            learner.critic_step(critic.scope, critic_loss, estimate),
            learner.actor_step(self.actor.scope, loss, outputs, assigns, config.delay),
            *temperatures,
            learner.move_targets(),
        ]

    def value_of_each_option(self, critic: Critics, s: nn.Variable, a: nn.Variable) -> nn.Variable:
        """(batch, options): Q(s, a), with each option in turn in place of a's own choice."""
        first = self.actor.continuous
        count = a.shape[1] - first
        if count > _MOST_OPTIONS:
            raise UserError(
                f"The choices have {count} options in all, and the limit is {_MOST_OPTIONS}."
            )
        put = np.eye(count, a.shape[1], first)
        kept = np.ones_like(put)
        for span in self.actor.spans:
            kept[span, first:][:, span] = 0
        actions = F.reshape(a, (a.shape[0], 1, -1)) * constant([kept]) + constant([put])
        states = F.broadcast(F.reshape(s, (s.shape[0], 1, -1)), (s.shape[0], count, s.shape[1]))
        rows = (F.reshape(x, (-1, x.shape[2])) for x in (states, actions))
        return F.reshape(_value(critic, *rows), (-1, count))


def _quantiles(critic: Critics, s: nn.Variable, a: nn.Variable) -> nn.Variable:
    """(batch, quantiles) of the return."""
    return VALUE_GAIN * critic(s, a)[0]


def _value(critic: Critics, s: nn.Variable, a: nn.Variable) -> nn.Variable:
    """(batch, 1), Q(s, a) as the mean of the quantiles."""
    return F.mean(_quantiles(critic, s, a), axis=1, keepdims=True)


def _entropy(option_log_probs: nn.Variable) -> nn.Variable:
    """(batch, 1), the sum of the choices' entropies."""
    return -F.sum(F.exp(option_log_probs) * option_log_probs, axis=1, keepdims=True)
