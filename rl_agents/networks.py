"""Actors and critics. Observations are (batch, features), and actions (batch, size) in [-1, 1]."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.initializer import UniformInitializer
from nnabla.parameter import get_parameter_or_create

from nnabla_core import Scope
from nnabla_core.graph.ops import joined

LOG_STD_RANGE = (-20.0, 2.0)


def clip(x: nn.Variable, low: float, high: float) -> nn.Variable:
    return F.minimum_scalar(F.maximum_scalar(x, low), high)


def smallest(values: Sequence[nn.Variable]) -> nn.Variable:
    return functools.reduce(F.minimum2, values)


def _dense(x: nn.Variable, width: int, name: str) -> nn.Variable:
    """x is (batch, features), or (networks, batch, features) with weights for each network."""
    *networks, _, features = x.shape
    uniform = UniformInitializer((-(features**-0.5), features**-0.5))
    if not networks:
        return PF.affine(x, width, w_init=uniform, b_init=uniform, name=name)
    with nn.parameter_scope(name):
        weights = get_parameter_or_create("W", (*networks, features, width), uniform)
        bias = get_parameter_or_create("b", (*networks, 1, width), uniform)
    return F.batch_matmul(x, weights) + bias


def _perceptron(x: nn.Variable, hidden: Sequence[int], outputs: int) -> nn.Variable:
    for index, width in enumerate(hidden):
        x = F.relu(_dense(x, width, f"hidden{index}"))
    return _dense(x, outputs, "output")


class Actor:
    """A deterministic policy."""

    def __init__(self, scope: Scope, features: int, hidden: Sequence[int], actions: int) -> None:
        self.scope, self.hidden, self.actions = scope, hidden, actions
        self.explore(nn.Variable((1, features)))  # creates the parameters

    def __call__(self, observation: nn.Variable) -> nn.Variable:
        with self.scope:
            return F.tanh(_perceptron(observation, self.hidden, self.actions))

    def explore(self, observation: nn.Variable) -> nn.Variable:
        """The action to try in training, before any noise from outside."""
        return self(observation)


class Sample(NamedTuple):
    action: nn.Variable
    log_prob: nn.Variable
    mean: nn.Variable
    log_std: nn.Variable


class GaussianActor(Actor):
    """tanh of a Gaussian. Calling it gives the deterministic action, tanh of the mean."""

    def __call__(self, observation: nn.Variable) -> nn.Variable:
        return F.tanh(self._gaussian(observation)[0])

    def sample(self, observation: nn.Variable) -> Sample:
        mean, log_std = self._gaussian(observation)
        noise = F.randn(shape=mean.shape)
        u = mean + F.exp(log_std) * noise
        log_gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        # log(1 - tanh(u)²), in a form that stays finite where tanh saturates.
        magnitude = F.abs(u)
        log_slope = 2 * (math.log(2) - magnitude - F.log(1 + F.exp(-2 * magnitude)))
        log_prob = F.sum(log_gaussian - log_slope, axis=1, keepdims=True)
        return Sample(F.tanh(u), log_prob, mean, log_std)

    def explore(self, observation: nn.Variable) -> nn.Variable:
        return self.sample(observation).action

    def _gaussian(self, observation: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
        with self.scope:
            both = _perceptron(observation, self.hidden, 2 * self.actions)
        # Not both[:, :n], which would fix the batch size of an exported policy.
        mean, log_std = F.split(F.reshape(both, (-1, 2, self.actions)), axis=1)
        return mean, clip(log_std, *LOG_STD_RANGE)


class Critics:
    """`count` independent networks from the joined arguments to one number: Q(s, a), or V(s).

    Their weights are stacked, so that twins take one matrix product for each layer.
    """

    def __init__(self, scope: Scope, features: int, hidden: Sequence[int], count: int) -> None:
        self.scope, self.hidden, self.count = scope, hidden, count
        self(nn.Variable((1, features)))  # creates the parameters

    def __call__(self, *arguments: nn.Variable) -> list[nn.Variable]:
        x = joined(arguments)
        with self.scope:
            values = _perceptron(F.stack(*[x] * self.count), self.hidden, 1)
        return [values[index] for index in range(self.count)]
