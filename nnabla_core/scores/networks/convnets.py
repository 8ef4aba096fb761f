"""ResNet-18 or -34, and VGG without batch norm, with timm's and torchvision's tensor names."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import nnabla as nn
import nnabla.functions as F

from nnabla_core.scores.networks.weights import Weights


def resnet_maps(weights: Weights, x: nn.Variable) -> Iterator[nn.Variable]:
    """The stem's output, and each stage's."""
    x = F.relu(weights.convolution("conv1", x, stride=2, norm="bn1"))
    yield x
    x = F.max_pooling(x, (3, 3), (2, 2), pad=(1, 1))
    for stage in range(1, 5):
        for block in itertools.count():
            if block and f"layer{stage}.{block}.conv1.weight" not in weights:
                break
            x = _basic_block(weights, f"layer{stage}.{block}", x)
        yield x


def _basic_block(weights: Weights, name: str, x: nn.Variable) -> nn.Variable:
    shrinks = f"{name}.downsample.0.weight" in weights
    stride = 2 if shrinks else 1
    h = F.relu(weights.convolution(f"{name}.conv1", x, stride, norm=f"{name}.bn1"))
    h = weights.convolution(f"{name}.conv2", h, norm=f"{name}.bn2")
    if shrinks:
        x = weights.convolution(f"{name}.downsample.0", x, 2, norm=f"{name}.downsample.1")
    return F.relu(x + h)


def vgg_maps(weights: Weights, x: nn.Variable) -> Iterator[nn.Variable]:
    """The last activation at each size."""
    places = sorted({int(n.split(".")[1]) for n in weights.tensors if n.startswith("features.")})
    for previous, place in zip([places[0], *places], places):
        if place - previous > 2:  # a pooling layer lies between, as well as the ReLU
            yield x
            x = F.max_pooling(x, (2, 2))
        x = F.relu(weights.convolution(f"features.{place}", x))
    yield x
