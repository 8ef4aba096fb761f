"""Macro networks. A layer is a 1x1 projection and its operation, plus its skips, normalised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Literal

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas.networks import layers as L
from enas.networks.layers import Gates, NetworkConfig
from nnabla_core import Config, constant

Operation = Literal[
    "conv_3x3", "conv_5x5", "sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3"
]


class Layer(Config):
    """One layer of a macro architecture."""

    operation: Operation
    skips: tuple[L.Index, ...] = ()
    """Earlier layers, counted from 0, whose outputs are added to this one's."""


def standalone(
    image: nn.Variable, layers: Sequence[Layer], model: NetworkConfig, mode: L.Mode
) -> list[nn.Variable]:
    """One architecture with weights of its own. Returns the output of each layer."""

    def layer(index: int, x: nn.Variable, earlier: list[nn.Variable]) -> list[nn.Variable]:
        choice = layers[index]
        x = F.relu(L.project("project", x, x.shape[1], mode.norm))
        skips = [mode.drop_path(earlier[source]) for source in choice.skips]
        return [_operation(choice.operation, x), *skips]

    return _stack(image, len(layers), layer, model, mode.norm)


def shared(
    image: nn.Variable, choices: Sequence[tuple[Gates, list[nn.Variable]]], model: NetworkConfig
) -> nn.Variable:
    """The network of all children. `choices` has each layer's gates: of operations, of skips."""

    def layer(index: int, x: nn.Variable, earlier: list[nn.Variable]) -> list[nn.Variable]:
        gates, skips = choices[index]
        return [_any_operation(gates, x), *map(L.gated, skips, earlier)]

    return _stack(image, len(choices), layer, model, L.shared_norm)[-1]


def _stack(
    image: nn.Variable,
    depth: int,
    layer: Callable[[int, nn.Variable, list[nn.Variable]], list[nn.Variable]],
    model: NetworkConfig,
    norm: L.Norm,
) -> list[nn.Variable]:
    """The stem and the layers. `layer` gives the terms that a layer sums."""
    x = L.stem(image, model.channels, model.stem_stride, norm)
    outputs = []
    earlier: list[nn.Variable] = []
    for index in range(depth):
        if index and index in L.reductions(depth):
            earlier = [_halved(output) for output in earlier]
            x = earlier[-1]
        with nn.parameter_scope(f"layer{index}"):
            terms = layer(index, x, earlier)
            x = norm("sum", sum(terms[1:], terms[0]))
        outputs.append(x)
        earlier.append(x)
    return outputs


def _halved(x: nn.Variable) -> nn.Variable:
    """Half the size and twice the channels. It has no weights, so every skip may pass through."""
    return F.concatenate(F.max_pooling(x, (2, 2)), F.average_pooling(x, (2, 2)), axis=1)


def _operation(name: str, x: nn.Variable) -> nn.Variable:
    if "pool" in name:
        return L.pool(name, x)
    if name.startswith("sep"):
        return L.separable(name, x, int(name[-1]))
    return L.convolution(name, x, x.shape[1], int(name[-1]))


def _any_operation(gates: Gates, x: nn.Variable) -> nn.Variable:
    """Every operation but max pooling is some 5x5 filter: choose the filter, and convolve once."""
    width = x.shape[1]
    row = F.add_n(*(gate * index for index, gate in enumerate(gates.values())))
    projection = L.chosen_filters("project", row, len(gates), width, width, 1, 1)
    x = F.relu(L.shared_norm("project", L.convolve(F.relu(x), projection)))
    linear = [name for name in gates if name != "max_pool_3x3"]
    w = F.add_n(*(L.gated(gates[name], _as_5x5(name, width)) for name in linear))
    return L.convolve(x, w) + L.gated(gates["max_pool_3x3"], L.pool("max_pool_3x3", x))


def _as_5x5(name: str, width: int) -> nn.Variable:
    """The 5x5 filters that do what a linear operation does."""
    kernel = int(name[-1])
    if name == "avg_pool_3x3":
        w = constant(np.eye(width)[:, :, None, None] * np.full((3, 3), 1 / 9))
    elif name.startswith("sep"):
        depthwise = L.filters(f"{name}/depthwise", width, 1, kernel, kernel)
        pointwise = L.filters(f"{name}/pointwise", width, width, 1, 1)
        w = pointwise * F.transpose(depthwise, (1, 0, 2, 3))
    else:
        w = L.filters(name, width, width, kernel, kernel)
    return w if kernel == 5 else F.pad(w, (1, 1, 1, 1))
