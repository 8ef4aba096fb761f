"""The ResNet-20 of scripts.py in PyTorch. It runs in the peers' Python. Takes a memory format."""

from __future__ import annotations

import sys

import torch
from torch import nn

from benchmarks.worker import Subject, serve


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


def subject(contender: str) -> Subject:
    """The training loop, for the contender `eager` or `channels-last`."""
    layout = torch.channels_last if contender == "channels-last" else torch.contiguous_format
    widths = [16] * 4 + [32] * 3 + [64] * 3
    network = nn.Sequential(
        _convolution(3, 16, 3, 1),
        nn.ReLU(inplace=True),
        *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    ).to(memory_format=layout)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    images = torch.randn(64, 3, 32, 32).to(memory_format=layout)
    labels = torch.randint(10, (64,))

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()

    return Subject(train, sum(p.numel() for p in network.parameters()))


if __name__ == "__main__":
    serve(lambda: subject(sys.argv[1]))
