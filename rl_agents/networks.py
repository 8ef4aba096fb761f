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

from nnabla_core import Scope, detach
from nnabla_core.graph import joined
from rl_agents.environments.actions import spans_of
from rl_agents.environments.spaces import RULED_OUT, Spaces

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


def perceptron(
    x: nn.Variable, widths: Sequence[int], outputs: int, layer_norm: bool = False
) -> nn.Variable:
    """ReLU layers of these widths, then a linear one. A layer norm has no gain or bias."""
    for index, width in enumerate(widths):
        x = dense(x, width, f"hidden{index}")
        if layer_norm:
            x = F.layer_normalization(x, None, None, batch_axis=list(range(x.ndim - 1)))
        x = F.relu(x)
    return dense(x, outputs, "output")


class Critics:
    """Several independent perceptrons on the same joined arguments: Q(s, a), or V(s).

    Their weights are stacked, so that twins take one matrix product for each layer.
    """

    def __init__(
        self,
        scope: Scope,
        input_size: int,
        widths: Sequence[int],
        count: int,
        outputs: int = 1,
        layer_norm: bool = False,
    ) -> None:
        self.scope = scope
        self.widths = widths
        self.count = count
        self.outputs = outputs
        self.layer_norm = layer_norm
        self(nn.Variable((1, input_size)))  # creates the parameters

    def __call__(self, *arguments: nn.Variable) -> list[nn.Variable]:
        """Each network's estimate, (batch, outputs)."""
        x = F.stack(*[joined(arguments)] * self.count)
        with self.scope:
            values = perceptron(x, self.widths, self.outputs, self.layer_norm)
        return [values[index] for index in range(self.count)]


class Actor:
    """A deterministic policy: a perceptron, then tanh."""

    is_stochastic: ClassVar[bool] = False
    """Whether `explore` draws its own noise. If so, none is added by default."""
    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)
    """The action spaces that the actor serves: continuous, Discrete or mixed."""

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


def squashed_sample(mean: nn.Variable, log_std: nn.Variable) -> ActionSample:
    """Draw tanh of a Gaussian (Haarnoja et al. 2018, appendix C)."""
    noise = F.randn(shape=mean.shape)
    u = mean + F.exp(log_std) * noise
    log_gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u)²), in a form that stays finite where tanh saturates.
    magnitude = F.abs(u)
    log_slope = 2 * (math.log(2) - magnitude - F.log(1 + F.exp(-2 * magnitude)))
    log_prob = F.sum(log_gaussian - log_slope, axis=1, keepdims=True)
    return ActionSample(F.tanh(u), log_prob, mean, log_std)


class GaussianActor(Actor):
    """A stochastic policy: tanh of a Gaussian."""

    is_stochastic = True

    def __call__(self, features: nn.Variable) -> nn.Variable:
        """The deterministic action, tanh of the mean."""
        mean, _ = self._gaussian(features)
        return F.tanh(mean)

    def sample(self, features: nn.Variable) -> ActionSample:
        """Draw (action, log_prob, mean, log_std). Gradients pass through the draw."""
        return squashed_sample(*self._gaussian(features))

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
    """A policy over one choice. The option with the highest score is taken, as a one-hot action.

    Under a mask, which ends the features, the options that are ruled out have no probability.
    """

    is_stochastic = True
    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete",)

    def __init__(
        self, scope: Scope, feature_size: int, widths: Sequence[int], spaces: Spaces
    ) -> None:
        self.continuous = spaces.actions.continuous
        self.spans = spans_of(spaces.actions.choices)
        """Where each choice lies among the options."""
        self.is_masked = spaces.mask is not None
        super().__init__(scope, feature_size, widths, spaces.action_size)

    def __call__(self, features: nn.Variable) -> nn.Variable:
        """The logits, so that the likeliest action is taken."""
        with self.scope:
            return self._masked(perceptron(features, self.widths, self.action_size), features)

    def log_probabilities(self, features: nn.Variable) -> nn.Variable:
        """log π of each action."""
        return F.log_softmax(self(features), axis=1)

    def explore(self, features: nn.Variable) -> nn.Variable:
        """Scores whose highest is a draw from π."""
        return _with_gumbel_noise(self(features))

    def most_entropy(self, features: nn.Variable) -> nn.Variable | float:
        """The mean entropy of choosing evenly among the allowed options."""
        if not self.is_masked:
            return sum(math.log(span.stop - span.start) for span in self.spans)
        mask = detach(self._mask(features))
        return sum(F.mean(F.log(F.sum(mask[:, span], axis=1))) for span in self.spans)

    def _mask(self, features: nn.Variable) -> nn.Variable:
        return features[:, features.shape[1] - self.spans[-1].stop :]

    def _masked(self, logits: nn.Variable, features: nn.Variable) -> nn.Variable:
        return logits + RULED_OUT * (1 - self._mask(features)) if self.is_masked else logits


class MixedSample(NamedTuple):
    """A drawn action whose choices are one-hot, and the policy's probabilities."""

    action: nn.Variable
    log_prob: nn.Variable | float
    """(batch, 1), the log density of the continuous entries; 0 without any."""
    option_log_probs: nn.Variable
    """(batch, options), log π of each option within its choice."""


class MixedActor(CategoricalActor):
    """A policy of independent parts: tanh of a Gaussian, and a categorical for each choice."""

    action_kinds = ("Discrete", "mixed")

    def __call__(self, features: nn.Variable) -> nn.Variable:
        """tanh of the mean, then the logits."""
        gaussian, logits = self._heads(features)
        return joined([F.tanh(gaussian[0]), logits]) if gaussian else logits

    def sample(self, features: nn.Variable) -> MixedSample:
        """Draw an action. Gradients pass through its continuous entries."""
        gaussian, logits = self._heads(features)
        log_probs = joined([F.log_softmax(logits[:, span], axis=1) for span in self.spans])
        scores = _with_gumbel_noise(detach(log_probs))
        groups = [scores[:, span] for span in self.spans]
        one_hots = [F.equal_scalar(x - F.max(x, axis=1, keepdims=True), 0) for x in groups]
        if not gaussian:
            return MixedSample(joined(one_hots), 0.0, log_probs)
        drawn = squashed_sample(*gaussian)
        return MixedSample(joined([drawn.action, *one_hots]), drawn.log_prob, log_probs)

    def explore(self, features: nn.Variable) -> nn.Variable:
        """A drawn action."""
        return self.sample(features).action

    def _heads(self, features: nn.Variable) -> tuple[list[nn.Variable], nn.Variable]:
        """([mean, log_std], or nothing without continuous entries; the logits)"""
        size = self.action_size
        with self.scope:
            x = perceptron(features, self.widths, size + self.continuous)
        logits = self._masked(x[:, self.continuous : size], features)
        if not self.continuous:
            return [], logits
        return [x[:, : self.continuous], clip(x[:, size:], *LOG_STD_RANGE)], logits


def _with_gumbel_noise(logits: nn.Variable) -> nn.Variable:
    return logits - F.log(-F.log(F.rand(1e-10, 1, logits.shape)))
