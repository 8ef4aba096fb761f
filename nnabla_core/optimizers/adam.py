"""Adam, AdamW and RMSprop, which divide each gradient by its recent root mean square."""

from __future__ import annotations

import math
from typing import ClassVar

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.config import Decay, NonNegative, Positive, Tunable, VariantConfig
from nnabla_core.optimizers.optimizer import Optimizer, State


class AdamOptimizer(Optimizer):
    """Adam: w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * mean / (sqrt(var) + eps).

    This is the form that ends section 2 of Kingma and Ba (2015), and that nnabla has.
    """

    class Config(VariantConfig):
        """Adam's settings."""

        beta1: Decay = 0.9
        """Decay of the mean gradient."""
        beta2: Decay = 0.999
        """Decay of the mean squared gradient."""
        eps: NonNegative = 1e-8
        """Added to the root of the mean squared gradient."""
        eps_after_correction: bool = False
        """Add eps after that mean's bias correction, as PyTorch does, and not before it."""

    config: Config
    decays: ClassVar[tuple[str, ...]] = ("beta1", "beta2")

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The two moments of the gradient."""
        return {"mean": np.zeros(shape), "var": np.zeros(shape)}

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """One Adam update, with the bias correction folded into the rate."""
        beta1 = self.config.beta1
        beta2 = self.config.beta2
        mean = beta1 * state["mean"] + (1 - beta1) * gradient
        var = beta2 * state["var"] + (1 - beta2) * gradient**2
        root_weight = _total_weight(beta2, count) ** 0.5
        correction = root_weight / _total_weight(beta1, count)
        eps = self.config.eps * root_weight if self.config.eps_after_correction else self.config.eps
        move = (-rate * correction) * mean / (var**0.5 + eps)
        return parameter + move, {"mean": mean, "var": var}


class AdamWOptimizer(AdamOptimizer):
    """Adam with a weight decay that stays out of the moments (Loshchilov and Hutter 2019)."""

    class Config(AdamOptimizer.Config):
        """AdamW's settings."""

        weight_decay: Tunable[NonNegative] = 0.01
        """Each update shrinks the weights by this times the learning rate."""

    config: Config

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """Shrink the parameter, then make Adam's move."""
        shrunk = parameter - (rate * self.config.weight_decay) * parameter
        return super().update(shrunk, gradient, state, rate, count)


class RmsPropOptimizer(Optimizer):
    """RMSprop (Tieleman and Hinton 2012): w -= rate * gradient / (sqrt(var) + eps)."""

    class Config(VariantConfig):
        """RMSprop's settings."""

        decay: Decay = 0.9
        """Decay of the mean squared gradient."""
        eps: Positive = 1e-8
        """Added to the root of the mean squared gradient."""

    config: Config
    decays = ("decay",)

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The mean squared gradient."""
        return {"var": np.zeros(shape)}

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """Move by the gradient over its recent root mean square."""
        decay = self.config.decay
        var = decay * state["var"] + (1 - decay) * gradient**2
        return parameter - rate * gradient / (var**0.5 + self.config.eps), {"var": var}


def _total_weight(beta: float, count: nn.Variable) -> nn.Variable | float:
    """1 - beta^count. Written with tanh, it keeps its digits when beta is near 1."""
    if beta == 0:
        return 1.0
    half = F.tanh(count * (-math.log(beta) / 2))
    return 2 * half / (half + 1)
