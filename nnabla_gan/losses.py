"""The logistic loss and the two regularisers of Karras et al. 2020."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from nnabla_core import detach, grad, sum_per_example

PATH_LENGTH_RATE = 0.01


def wants_real(logits: nn.Variable) -> nn.Variable:
    """G's loss on fakes, and D's on real images."""
    return F.softplus(-logits)


def wants_fake(logits: nn.Variable) -> nn.Variable:
    """D's loss on fakes."""
    return F.softplus(logits)


def r1_penalty(real_logits: nn.Variable, real: nn.Variable) -> nn.Variable:
    """Half the squared norm of D's gradient at real images."""
    slope = grad(real_logits, real)
    return F.mean(sum_per_example(slope * slope)) / 2


def path_lengths(image: nn.Variable, ws: nn.Variable, probe: nn.Variable) -> nn.Variable:
    """How far a unit step in w moves each image along `probe`, which is standard normal."""
    slope = grad(image * (probe / math.sqrt(image.shape[2] * image.shape[3])), ws)
    return (F.mean(F.sum(slope * slope, axis=2), axis=1) + 1e-8) ** 0.5


def path_length_penalty(lengths: nn.Variable, mean: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
    """(the penalty, the running mean's next value). `mean` has the shape (1,)."""
    new_mean = detach(mean + PATH_LENGTH_RATE * (F.mean(lengths, keepdims=True) - mean))
    return F.mean((lengths - new_mean) ** 2), new_mean
