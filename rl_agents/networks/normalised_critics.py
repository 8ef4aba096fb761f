"""Critics with batch normalisation and weights of unit length (Palenicek et al. 2025)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.initializer import NormalInitializer
from nnabla.parameter import get_parameter_or_create

from nnabla_core import Scope, assign_all

EPSILON = 1e-3
STATISTICS_RATE = 0.01


class Moments(NamedTuple):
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
            Moments(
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

        def measure(layer: int, h: nn.Variable) -> Moments:
            mean = F.mean(h, axis=1, keepdims=True)
            moments = Moments(mean, F.mean((h - mean) ** 2, axis=1, keepdims=True))
            for old, new in zip(self._running[layer], moments):
                updates.append((old, old + STATISTICS_RATE * (new - old)))
            return moments

        logits = self._logits(x, measure)
        return logits, assign_all(updates)

    def project_weights(self) -> nn.Variable:
        """An assign that gives each unit's weights length 1, so the effective rate holds."""
        matrices = [w for name, w in self.scope.parameters().items() if name.startswith("matrix")]
        return assign_all((w, w * F.sum(w**2, axis=1, keepdims=True) ** -0.5) for w in matrices)

    def _logits(
        self, x: nn.Variable, moments_of: Callable[[int, nn.Variable], Moments]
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


def _normalised(h: nn.Variable, moments: Moments, name: str) -> nn.Variable:
    shape = moments.mean.shape
    gain = get_parameter_or_create(f"{name}/gain", shape, np.ones(shape, np.float32))
    return (h - moments.mean) * (gain * (moments.variance + EPSILON) ** -0.5)
