"""The ResNet-20 of accelerate/scripts.py, in PyTorch."""

from __future__ import annotations

import torch
from torch import nn


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """A residual block."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.second(torch.relu_(self.first(x))) + self.shortcut(x))


def resnet20() -> nn.Module:
    """For pictures of 32 pixels and 10 classes."""
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        _convolution(3, 16, 3, 1),
        nn.ReLU(inplace=True),
        *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
