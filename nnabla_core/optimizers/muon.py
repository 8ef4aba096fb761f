"""Muon: Jordan et al. (2024), with the scale and weight decay of Liu et al. (2025)."""

from __future__ import annotations

import math
from typing import Optional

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
        block_rows: Optional[Count] = None
        """Orthogonalise a larger matrix in blocks of at most this many rows, which costs less."""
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
        is_tall = matrix.shape[0] > matrix.shape[1]  # the smaller Gram matrix is cheaper
        wide = F.transpose(matrix, (1, 0)) if is_tall else matrix
        rows = _largest_divisor(wide.shape[0], self.config.block_rows)
        blocks = F.reshape(wide, (-1, rows, wide.shape[1]))
        wide = F.reshape(_orthogonalised(blocks, self.config.iterations), wide.shape)
        direction = F.reshape(F.transpose(wide, (1, 0)) if is_tall else wide, parameter.shape)
        # This makes the move as large as Adam's, so that one learning rate serves both.
        scale = _ADAM_RMS * math.sqrt(max(matrix.shape))
        return parameter - (rate * scale) * direction, {"mean": mean}


def _is_matrix(shape: tuple[int, ...]) -> bool:
    """Whether it has several rows and columns. A gain of shape (1, C, 1, 1) has not."""
    return len(shape) >= 2 and shape[0] > 1 and math.prod(shape[1:]) > 1


def _largest_divisor(count: int, limit: int | None) -> int:
    return max(n for n in range(1, min(count, limit or count) + 1) if count % n == 0)


def _orthogonalised(blocks: nn.Variable, iterations: int) -> nn.Variable:
    """Roughly U V^T for each of (blocks, rows, columns), where U S V^T is its SVD."""
    a, b, c = _QUINTIC
    x = blocks / (F.sum(blocks**2, axis=(1, 2), keepdims=True) ** 0.5 + 1e-7)
    for _ in range(iterations):
        gram = F.batch_matmul(x, x, transpose_b=True)
        x = a * x + F.batch_matmul(b * gram + c * F.batch_matmul(gram, gram), x)
    return x
