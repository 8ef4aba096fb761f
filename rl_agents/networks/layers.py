"""Layers that actors, critics and encoders share."""

from __future__ import annotations

from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.initializer import UniformInitializer
from nnabla.parameter import get_parameter_or_create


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
