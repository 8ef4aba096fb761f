"""Actors: from features (batch, features) to actions (batch, action size) in [-1, 1]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope
from rl_agents.networks.layers import clip, perceptron

LOG_STD_RANGE = (-20.0, 2.0)


class Actor:
    """A deterministic policy: a perceptron, then tanh."""

    is_stochastic: ClassVar[bool] = False
    """Whether `explore` draws its own noise. If so, none is added by default."""
    is_discrete: ClassVar[bool] = False
    """Whether it scores the choices of a Discrete space. The batch's actions are then one-hot."""

    def __init__(
        self, scope: Scope, feature_size: int, widths: Sequence[int], action_size: int
    ) -> None:
        self.scope = scope
        self.widths = widths
        self.action_size = action_size
        self.explore(nn.Variable((1, feature_size)))  # creates the parameters

    def __call__(self, features: nn.Variable) -> nn.Variable:
        """The action for evaluation and export."""
        with self.scope:
            return F.tanh(perceptron(features, self.widths, self.action_size))

    def explore(self, features: nn.Variable) -> nn.Variable:
        """The action to try in training, before any exploration noise."""
        return self(features)


class Sample(NamedTuple):
    """A drawn action, its log density (batch, 1), and the Gaussian that it came from."""

    action: nn.Variable
    log_prob: nn.Variable
    mean: nn.Variable
    log_std: nn.Variable


class GaussianActor(Actor):
    """A stochastic policy: tanh of a Gaussian (Haarnoja et al. 2018, appendix C)."""

    is_stochastic = True

    def __call__(self, features: nn.Variable) -> nn.Variable:
        """The deterministic action, tanh of the mean."""
        mean, _ = self._gaussian(features)
        return F.tanh(mean)

    def sample(self, features: nn.Variable) -> Sample:
        """Draw (action, log_prob, mean, log_std). Gradients pass through the draw."""
        mean, log_std = self._gaussian(features)
        noise = F.randn(shape=mean.shape)
        u = mean + F.exp(log_std) * noise
        log_gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        # log(1 - tanh(u)²), in a form that stays finite where tanh saturates.
        magnitude = F.abs(u)
        log_slope = 2 * (math.log(2) - magnitude - F.log(1 + F.exp(-2 * magnitude)))
        log_prob = F.sum(log_gaussian - log_slope, axis=1, keepdims=True)
        return Sample(F.tanh(u), log_prob, mean, log_std)

    def explore(self, features: nn.Variable) -> nn.Variable:
        """A drawn action."""
        return self.sample(features).action

    def _gaussian(self, features: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
        with self.scope:
            both = perceptron(features, self.widths, 2 * self.action_size)
        # Not both[:, :n], which would fix the batch size of an exported policy.
        mean, log_std = F.split(F.reshape(both, (-1, 2, self.action_size)), axis=1)
        return mean, clip(log_std, *LOG_STD_RANGE)


class CategoricalActor(Actor):
    """A policy over discrete actions. It scores each, and the highest score is taken."""

    is_stochastic = True
    is_discrete = True

    def __call__(self, features: nn.Variable) -> nn.Variable:
        """The logits, so that the likeliest action is taken."""
        with self.scope:
            return perceptron(features, self.widths, self.action_size)

    def log_probabilities(self, features: nn.Variable) -> nn.Variable:
        """log π of each action."""
        return F.log_softmax(self(features), axis=1)

    def explore(self, features: nn.Variable) -> nn.Variable:
        """Logits plus Gumbel noise, whose highest is a draw from π."""
        logits = self(features)
        return logits - F.log(-F.log(F.rand(1e-10, 1, logits.shape)))
