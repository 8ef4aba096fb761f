"""Soft actor-critic: with a learned temperature, for discrete actions, and as first published."""

from __future__ import annotations

import math
from typing import Callable, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Adam, Scope, Step, detach
from nnabla_core.config import Count, Fraction, NonNegative, Positive, Tunable, VariantConfig
from rl_agents.algorithms.base import Algorithm, Learner
from rl_agents.networks import CategoricalActor, Critics, GaussianActor


class Sac(Algorithm):
    """Twin critics, and a stochastic actor that is also rewarded for its entropy.

    Haarnoja et al. 2018, second paper, algorithm 1.
    """

    class Config(VariantConfig):
        """The settings of SAC."""

        temperature: Positive = 1.0
        """The weight of the entropy: its first value if it is learned."""
        learn_temperature: bool = True
        """Move the temperature so as to hold the entropy at its target."""
        target_entropy: Tunable[Optional[float]] = None
        """By default minus the number of action dimensions."""
        delay: Count = 1
        """Critic updates for each update of the actor."""

    config: Config
    actor_type = GaussianActor
    actor: GaussianActor
    entropy_per_dimension = -1.0

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the actor, the temperature, then the targets."""
        b = learner.batch
        critics = self.networks.critics("critic", 2)
        target_critics = self.networks.target_of(critics)
        alpha = Temperature(self.networks.scope("temperature"), self.config.temperature)

        next_a, next_log_prob, _, _ = self.actor.sample(b.next_s)
        next_v = F.minimum2(*target_critics(b.next_s, next_a)) - alpha() * next_log_prob
        y = b.r + b.discount * next_v

        a, log_prob, _, _ = self.actor.sample(b.s)
        actor_loss = F.mean(alpha() * log_prob - F.minimum2(*critics(b.s, a)))
        return [
            learner.regression(critics.scope, critics(b.s, b.a), y),
            *self.policy_steps(learner, actor_loss, -F.mean(log_prob), alpha),
            learner.move_targets(),
        ]

    def policy_steps(
        self, learner: Learner, loss: nn.Variable, entropy: nn.Variable, alpha: Temperature
    ) -> list[Step]:
        """The actor's step, and the temperature's if it is learned."""
        outputs = {"entropy": entropy}
        assigns = [alpha.remember(entropy)]
        delay = self.config.delay
        steps = [learner.actor_step(self.actor.scope, loss, outputs, assigns, every=delay)]
        if self.config.learn_temperature:
            target_entropy = self.config.target_entropy
            if target_entropy is None:
                target_entropy = self.entropy_per_dimension * self.networks.action_size
            steps.append(alpha.step(target_entropy, learner.actor_learning_rate, every=delay))
        return steps


class Temperature:
    """α, the weight of the policy's entropy, which can be learned (the same paper, section 5)."""

    def __init__(self, scope: Scope, initial: float) -> None:
        self.scope = scope
        first = np.full((1, 1), math.log(initial), np.float32)
        with scope:
            self._log_alpha = nn.parameter.get_parameter_or_create("log_alpha", (1, 1), first)
        self._entropy = scope.buffer("entropy", [[0]])

    def __call__(self) -> nn.Variable:
        """α as (1, 1), without a gradient."""
        return detach(F.exp(self._log_alpha))

    def remember(self, entropy: nn.Variable) -> nn.Variable:
        """An assign for the actor's step, whose entropy saves `step` a forward pass."""
        return F.assign(self._entropy, F.reshape(entropy, (1, 1)))

    def step(
        self, target_entropy: float, learning_rate: float | Callable[[int], float], every: int = 1
    ) -> Step:
        """Raise α while the remembered entropy is below the target, and lower it otherwise."""
        loss = F.mean(self._log_alpha * (self._entropy - target_entropy))
        outputs = {f"{self.scope.name}_loss": loss, self.scope.name: F.mean(self())}
        # Always Adam: weight decay or orthogonalised updates make no sense for one number.
        solver = Adam(self.scope, learning_rate)
        return Step(self.scope.name, {}, outputs, loss, solver, every=every)


class SacDiscrete(Algorithm):
    """SAC whose critics value every action at once, so that expectations are exact sums.

    Christodoulou 2019, section 3.
    """

    class Config(VariantConfig):
        """The settings of discrete SAC."""

        temperature: Positive = 0.2
        """The weight of the entropy: its first value if it is learned."""
        learn_temperature: bool = True
        """Move the temperature so as to hold the entropy at its target."""
        entropy_share: Tunable[Fraction] = 0.5
        """The target entropy, as a share of that of a uniform choice."""

    config: Config
    actor_type = CategoricalActor
    actor: CategoricalActor

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the actor, the temperature, then the targets. `b.a` is one-hot."""
        b = learner.batch
        choices = self.networks.action_size
        critics = self.networks.critics("critic", 2, of_action=False, outputs=choices)
        target_critics = self.networks.target_of(critics)
        alpha = Temperature(self.networks.scope("temperature"), self.config.temperature)

        next_v, _ = self.soft_value(target_critics, b.next_s, alpha())
        estimates = [F.sum(q * b.a, axis=1, keepdims=True) for q in critics(b.s)]
        v, entropy = self.soft_value(critics, b.s, alpha())
        target_entropy = self.config.entropy_share * self.actor.most_entropy(b.s)
        remembered = entropy
        if self.actor.is_masked:  # the target then depends on the batch
            remembered = entropy - target_entropy
            target_entropy = 0.0
        steps = [
            learner.regression(critics.scope, estimates, y=b.r + b.discount * next_v),
            learner.actor_step(
                self.actor.scope, -F.mean(v), {"entropy": entropy}, [alpha.remember(remembered)]
            ),
        ]
        if self.config.learn_temperature:
            steps.append(alpha.step(target_entropy, learner.actor_learning_rate))
        return [*steps, learner.move_targets()]

    def soft_value(
        self, critics: Critics, s: nn.Variable, alpha: nn.Variable
    ) -> tuple[nn.Variable, nn.Variable]:
        """(V(s) = Σ π (min Q - α log π) as (batch, 1); the policy's mean entropy)"""
        log_prob = self.actor.log_probabilities(s)
        prob = F.exp(log_prob)
        value = F.sum(prob * (F.minimum2(*critics(s)) - alpha * log_prob), axis=1, keepdims=True)
        return value, -F.mean(F.sum(prob * log_prob, axis=1))


class SacV(Algorithm):
    """SAC as first published: only a value network has a target, and rewards are scaled.

    Haarnoja et al. 2018, first paper, algorithm 1.
    """

    class Config(VariantConfig):
        """The settings of SAC with a value network."""

        reward_scale: Positive = 5.0
        """Multiplies rewards; the inverse of a temperature."""
        policy_penalty: Tunable[NonNegative] = 0.001
        """Weight of the L2 penalty on the policy's mean and log standard deviation."""

    config: Config
    actor_type = GaussianActor
    actor: GaussianActor

    def steps(self, learner: Learner) -> list[Step]:
        """The critics, the value network, the actor, then the target."""
        b = learner.batch
        critics = self.networks.critics("critic", 2)
        value = self.networks.critics("value", 1, of_action=False)
        target_value = self.networks.target_of(value)

        (next_v,) = target_value(b.next_s)
        y = self.config.reward_scale * b.r + b.discount * next_v  # equation 8

        a, log_prob, _, _ = self.actor.sample(b.s)
        soft_value = F.minimum2(*critics(b.s, a)) - log_prob  # equation 5

        a, log_prob, mean, log_std = self.actor.sample(b.s)
        penalty = 0.5 * self.config.policy_penalty * F.mean(mean**2 + log_std**2)
        actor_loss = F.mean(log_prob - F.minimum2(*critics(b.s, a))) + penalty  # equation 12
        return [
            learner.regression(critics.scope, critics(b.s, b.a), y),
            learner.regression(value.scope, value(b.s), soft_value),
            learner.actor_step(self.actor.scope, actor_loss, {"entropy": -F.mean(log_prob)}),
            learner.move_targets(),
        ]
