"""The parts that both spaces are made of."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Callable, Literal

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.initializer import NormalInitializer
from nnabla.parameter import get_parameter_or_create
from pydantic import Field

from nnabla_core import Config, aligned

MOST_LAYERS = 48

Index = Annotated[int, Field(ge=0, strict=True)]
Norm = Callable[[str, nn.Variable], nn.Variable]
Gates = Mapping[str, nn.Variable]
"""1 for the chosen operation, and 0 for each of the others."""


class ModelConfig(Config):
    """The sizes of a network, which an architecture leaves open."""

    channels: Annotated[int, Field(ge=2, le=1024, multiple_of=2)] = 16
    """Feature maps at first. They double each time that the size halves."""
    cells: Annotated[int, Field(ge=3, le=MOST_LAYERS)] = 3
    """For an architecture made of cells: how many are stacked, the two that reduce included."""
    stem_stride: Literal[1, 2, 4] = 2
    """The first convolution shrinks the image by this factor."""


@dataclass(frozen=True)
class Mode:
    """Whether a network runs in training, which has a `drop_rate`, or in evaluation."""

    drop_rate: nn.Variable | None = None

    def norm(self, name: str, x: nn.Variable) -> nn.Variable:
        """Batch normalisation: by the batch in training, and by its running statistics after."""
        return PF.batch_normalization(x, batch_stat=self.drop_rate is not None, name=name)

    def drop_path(self, x: nn.Variable) -> nn.Variable:
        """In training, zero `x` for a random share of the examples, keeping its mean."""
        if self.drop_rate is None:
            return x
        rate = F.reshape(self.drop_rate, (1,))
        kept = F.greater_equal(F.rand(shape=x.shape[:1]), rate)
        return x * aligned(kept / (1 - rate), x)


def shared_norm(name: str, x: nn.Variable) -> nn.Variable:
    """Batch norm with nothing learned or kept: one child's statistics would not suit the next."""
    return F.layer_normalization(x, None, None, batch_axis=1)


def filters(name: str, *shape: int, fan_in: int | None = None) -> nn.Variable:
    """A parameter with He's initialisation."""
    std = math.sqrt(2 / (fan_in or math.prod(shape[1:])))
    return get_parameter_or_create(f"{name}/W", shape, NormalInitializer(std))


def filter_rows(name: str, rows: int, *shape: int) -> nn.Variable:
    """One filter bank for each alternative. A sparse solver moves only the row that was used."""
    return filters(name, rows, math.prod(shape), fan_in=math.prod(shape[1:]))


def chosen_filters(name: str, row: nn.Variable, rows: int, *shape: int) -> nn.Variable:
    """The one of `filter_rows` that a decision picks."""
    return F.reshape(F.embed(F.reshape(row, (1,)), filter_rows(name, rows, *shape)), shape)


def gates_of(decision: nn.Variable, operations: Sequence[str]) -> Gates:
    """A gate for each operation, from the position of the chosen one."""
    return {name: F.equal_scalar(decision, index) for index, name in enumerate(operations)}


def gated(gate: nn.Variable, x: nn.Variable) -> nn.Variable:
    """x if the gate is 1. If it is 0, zeros, and exactly no gradient."""
    return x * aligned(gate, x)


def convolve(x: nn.Variable, w: nn.Variable, stride: int = 1, dilation: int = 1) -> nn.Variable:
    """A convolution, padded to keep the size. Filters that read one channel each act depthwise."""
    pad = dilation * (w.shape[2] // 2)
    geometry = (pad, pad), (stride, stride), (dilation, dilation)
    return F.convolution(x, w, None, 1, *geometry, group=x.shape[1] // w.shape[1])


def convolution(name: str, x: nn.Variable, width: int, kernel: int, stride: int = 1) -> nn.Variable:
    """A convolution with filters of its own."""
    return convolve(x, filters(name, width, x.shape[1], kernel, kernel), stride)


def separable(
    name: str, x: nn.Variable, kernel: int, stride: int = 1, dilation: int = 1
) -> nn.Variable:
    """A depthwise convolution, then a pointwise one."""
    depthwise = filters(f"{name}/depthwise", x.shape[1], 1, kernel, kernel)
    return convolution(f"{name}/pointwise", convolve(x, depthwise, stride, dilation), x.shape[1], 1)


def pool(operation: str, x: nn.Variable, stride: int = 1) -> nn.Variable:
    """3x3 max or average pooling."""
    pooling = F.max_pooling if operation == "max_pool_3x3" else F.average_pooling
    return pooling(x, (3, 3), (stride, stride), pad=(1, 1))


def project(name: str, x: nn.Variable, width: int, norm: Norm) -> nn.Variable:
    """ReLU, a 1x1 convolution to `width` channels, and the norm."""
    return norm(name, convolution(name, F.relu(x), width, 1))


def stem(image: nn.Variable, width: int, stride: int, norm: Norm) -> nn.Variable:
    """The first convolution of a network."""
    return norm("stem", convolution("stem", image, width, 2 * stride + 1, stride))


def classify(x: nn.Variable, classes: int) -> nn.Variable:
    """Logits from feature maps, by global average pooling and a dense layer."""
    return PF.affine(F.mean(F.relu(x), axis=(2, 3)), classes, name="logits")


def auxiliary_head(x: nn.Variable, classes: int, mode: Mode) -> nn.Variable:
    """A second classifier on earlier feature maps, which only training uses."""
    with nn.parameter_scope("auxiliary"):
        return classify(project("hidden", x, 128, mode.norm), classes)


def reductions(depth: int) -> tuple[int, int]:
    """The layers or cells at which the size halves."""
    return depth // 3, 2 * depth // 3


def check_indices(what: str, numbers: tuple[int, ...], allowed: range) -> None:
    """Refuse references to layers or nodes that repeat or do not exist."""
    if len(set(numbers)) < len(numbers) or not set(numbers) <= set(allowed):
        raise ValueError(f"{what} may be only {list(allowed)}, each once; found {list(numbers)}")
