"""The parts that both spaces are made of."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.initializer import NormalInitializer
from nnabla.parameter import get_parameter_or_create

from nnabla_core import aligned

Norm = Callable[[str, nn.Variable], nn.Variable]


@dataclass(frozen=True)
class Mode:
    """How a network of its own runs: in training if there is a `drop_rate`, else in evaluation."""

    drop_rate: nn.Variable | None = None

    def norm(self, name: str, x: nn.Variable) -> nn.Variable:
        return PF.batch_normalization(x, batch_stat=self.drop_rate is not None, name=name)

    def drop_path(self, x: nn.Variable) -> nn.Variable:
        if self.drop_rate is None:
            return x
        rate = F.reshape(self.drop_rate, (1,))
        kept = F.greater_equal(F.rand(shape=x.shape[:1]), rate)
        return x * aligned(kept / (1 - rate), x)


def shared_norm(name: str, x: nn.Variable) -> nn.Variable:
    """Batch norm with nothing learned or kept: one child's statistics would not suit the next."""
    return F.layer_normalization(x, None, None, batch_axis=1)


def filters(name: str, *shape: int, fan_in: int | None = None) -> nn.Variable:
    std = math.sqrt(2 / (fan_in or math.prod(shape[1:])))
    return get_parameter_or_create(f"{name}/W", shape, NormalInitializer(std))


def filter_table(name: str, rows: int, *shape: int) -> nn.Variable:
    """One filter bank for each alternative. A sparse solver moves only the row that was used."""
    return filters(name, rows, math.prod(shape), fan_in=math.prod(shape[1:]))


def chosen_filters(name: str, row: nn.Variable, rows: int, *shape: int) -> nn.Variable:
    return F.reshape(F.embed(F.reshape(row, (1,)), filter_table(name, rows, *shape)), shape)


def gated(gate: nn.Variable, x: nn.Variable) -> nn.Variable:
    """x if the gate is 1. If it is 0, zeros, and exactly no gradient."""
    return x * aligned(gate, x)


def convolve(x: nn.Variable, w: nn.Variable, stride: int = 1, dilation: int = 1) -> nn.Variable:
    """Padded to keep the size. Filters that read one channel each act depthwise."""
    pad = dilation * (w.shape[2] // 2)
    geometry = (pad, pad), (stride, stride), (dilation, dilation)
    return F.convolution(x, w, None, 1, *geometry, group=x.shape[1] // w.shape[1])


def convolution(name: str, x: nn.Variable, width: int, kernel: int, stride: int = 1) -> nn.Variable:
    return convolve(x, filters(name, width, x.shape[1], kernel, kernel), stride)


def separable(
    name: str, x: nn.Variable, kernel: int, stride: int = 1, dilation: int = 1
) -> nn.Variable:
    depthwise = filters(f"{name}/depthwise", x.shape[1], 1, kernel, kernel)
    return convolution(f"{name}/pointwise", convolve(x, depthwise, stride, dilation), x.shape[1], 1)


def pool(operation: str, x: nn.Variable, stride: int = 1) -> nn.Variable:
    pooling = F.max_pooling if operation == "max_pool_3x3" else F.average_pooling
    return pooling(x, (3, 3), (stride, stride), pad=(1, 1))


def project(name: str, x: nn.Variable, width: int, norm: Norm) -> nn.Variable:
    return norm(name, convolution(name, F.relu(x), width, 1))


def stem(image: nn.Variable, width: int, stride: int, norm: Norm) -> nn.Variable:
    return norm("stem", convolution("stem", image, width, 2 * stride + 1, stride))


def classify(x: nn.Variable, classes: int) -> nn.Variable:
    return PF.affine(F.mean(F.relu(x), axis=(2, 3)), classes, name="logits")


def auxiliary_head(x: nn.Variable, classes: int, mode: Mode) -> nn.Variable:
    with nn.parameter_scope("auxiliary"):
        return classify(project("hidden", x, 128, mode.norm), classes)


def reductions(depth: int) -> tuple[int, int]:
    """The layers or cells at which the size halves."""
    return depth // 3, 2 * depth // 3
