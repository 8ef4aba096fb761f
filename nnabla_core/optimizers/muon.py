"""Muon: Jordan et al. (2024), with the scale and weight decay of Liu et al. (2025)."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.config import Count, Decay, NonNegative, Tunable
from nnabla_core.optimizers.adam import AdamOptimizer
from nnabla_core.optimizers.optimizer import State

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ADAM_RMS = 0.2  # the usual root mean square of Adam's move, at a learning rate of 1


class MuonOptimizer(AdamOptimizer):
    """Muon: orthogonalised momentum for matrices and filters, and Adam for the rest."""

    class Config(AdamOptimizer.Config):
        """Muon's settings, after those of the Adam that moves biases and gains."""

        momentum: Decay = 0.95
        """Decay of a matrix's mean gradient."""
        iterations: Count = 5
        """Newton-Schulz iterations in each update."""
        weight_decay: Tunable[NonNegative] = 0.0
        """Each update shrinks the weights by this times the learning rate."""

    config: Config
    decays = ("momentum", "beta1", "beta2")

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """A matrix's mean gradient, or Adam's two moments."""
        return {"mean": np.zeros(shape)} if _is_matrix(shape) else super().initial_state(shape)

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """Move a matrix along the orthogonal matrix nearest to its Nesterov momentum."""
        if self.config.weight_decay:
            parameter = parameter - (rate * self.config.weight_decay) * parameter
        if not _is_matrix(parameter.shape):
            return super().update(parameter, gradient, state, rate, count)

        beta = self.config.momentum
        mean = beta * state["mean"] + (1 - beta) * gradient
        nesterov = beta * mean + (1 - beta) * gradient
        matrix = F.reshape(nesterov, (parameter.shape[0], -1))  # a filter has a row for each output
        direction = F.reshape(_orthogonalised(matrix, self.config.iterations), parameter.shape)
        # This makes the move as large as Adam's, so that one learning rate serves both.
        scale = _ADAM_RMS * math.sqrt(max(matrix.shape))
        return parameter - (rate * scale) * direction, {"mean": mean}


def _is_matrix(shape: tuple[int, ...]) -> bool:
    """Whether it has several rows and columns. A gain of shape (1, C, 1, 1) has not."""
    return len(shape) >= 2 and shape[0] > 1 and math.prod(shape[1:]) > 1


def _orthogonalised(matrix: nn.Variable, iterations: int) -> nn.Variable:
    """Roughly U V^T, where U S V^T is the matrix's singular value decomposition."""
    rows, columns = matrix.shape
    if rows > columns:  # the smaller Gram matrix is cheaper
        return F.transpose(_orthogonalised(F.transpose(matrix, (1, 0)), iterations), (1, 0))
    a, b, c = _QUINTIC
    x = matrix / (F.sum(matrix**2, keepdims=True) ** 0.5 + 1e-7)
    x = F.reshape(x, (1, rows, columns))
    for _ in range(iterations):
        gram = F.batch_matmul(x, x, transpose_b=True)
        x = a * x + F.batch_matmul(b * gram + c * F.batch_matmul(gram, gram), x)
    return F.reshape(x, (rows, columns))
