"""Actors and critics, and the layers that they are made of.

An actor maps features (batch, features) to actions (batch, action size) in [-1, 1].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.initializer import UniformInitializer
from nnabla.parameter import get_parameter_or_create
from pydantic import Field

from nnabla_core import Scope
from nnabla_core.graph import joined

Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=16_384)], ...], Field(min_length=1, max_length=64)
]
"""The widths of a network's layers."""

LOG_STD_RANGE = (-20.0, 2.0)


def clip(x: nn.Variable, low: float, high: float) -> nn.Variable:
    """Limit a variable to [low, high]."""
    return F.minimum_scalar(F.maximum_scalar(x, low), high)


def dense(x: nn.Variable, width: int, name: str) -> nn.Variable:
    """A linear layer, whose weights start uniform within ±1/√features.

    x is (batch, features), or (networks, batch, features) with weights for each network.
    """
    *networks, _, features = x.shape
    uniform = UniformInitializer((-(features**-0.5), features**-0.5))
    if not networks:
        return PF.affine(x, width, w_init=uniform, b_init=uniform, name=name)
    with nn.parameter_scope(name):
        weights = get_parameter_or_create("W", (*networks, features, width), uniform)
        bias = get_parameter_or_create("b", (*networks, 1, width), uniform)
    return F.batch_matmul(x, weights) + bias


def perceptron(x: nn.Variable, widths: Sequence[int], outputs: int) -> nn.Variable:
    """ReLU layers of these widths, then a linear one."""
    for index, width in enumerate(widths):
        x = F.relu(dense(x, width, f"hidden{index}"))
    return dense(x, outputs, "output")


class Critics:
    """Several independent perceptrons on the same joined arguments: Q(s, a), or V(s).

    Their weights are stacked, so that twins take one matrix product for each layer.
    """

    def __init__(
        self, scope: Scope, input_size: int, widths: Sequence[int], count: int, outputs: int = 1
    ) -> None:
        self.scope = scope
        self.widths = widths
        self.count = count
        self.outputs = outputs
        self(nn.Variable((1, input_size)))  # creates the parameters

    def __call__(self, *arguments: nn.Variable) -> list[nn.Variable]:
        """Each network's estimate, (batch, outputs)."""
        x = joined(arguments)
        with self.scope:
            values = perceptron(F.stack(*[x] * self.count), self.widths, self.outputs)
        return [values[index] for index in range(self.count)]


class Actor:
    """A deterministic policy: a perceptron, then tanh."""

    is_stochastic: ClassVar[bool] = False
    """Whether `explore` draws its own noise. If so, none is added by default."""
    is_discrete: ClassVar[bool] = False
    """Whether the actor scores the choices of a Discrete space. Actions are then one-hot."""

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


class ActionSample(NamedTuple):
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

    def sample(self, features: nn.Variable) -> ActionSample:
        """Draw (action, log_prob, mean, log_std). Gradients pass through the draw."""
        mean, log_std = self._gaussian(features)
        noise = F.randn(shape=mean.shape)
        u = mean + F.exp(log_std) * noise
        log_gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        # log(1 - tanh(u)²), in a form that stays finite where tanh saturates.
        magnitude = F.abs(u)
        log_slope = 2 * (math.log(2) - magnitude - F.log(1 + F.exp(-2 * magnitude)))
        log_prob = F.sum(log_gaussian - log_slope, axis=1, keepdims=True)
        return ActionSample(F.tanh(u), log_prob, mean, log_std)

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
    """A policy over discrete actions. The action with the highest score is taken."""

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
