"""The macro space (Pham et al. 2018, section 2.3): an operation and skips for every layer.

A layer is a 1x1 projection and its operation, plus its skips, normalised.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Callable, Literal, get_args

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field, model_validator

from enas.drawing import ACCENT, INK, arrow, box
from enas.networks import layers as L
from enas.networks.layers import MOST_LAYERS, Gates, Mode, ModelConfig
from enas.networks.rollout import Rollout
from enas.spaces.space import Architecture, Space
from nnabla_core import Config, constant
from nnabla_core.config import VariantConfig

Operation = Literal[
    "conv_3x3", "conv_5x5", "sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3"
]
OPERATIONS = get_args(Operation)


class MacroLayer(Config):
    """One layer of a macro architecture."""

    operation: Operation
    skips: tuple[L.Index, ...] = ()
    """Earlier layers, counted from 0, whose outputs are added to this one's."""


class Macro(Architecture):
    """A network of the macro space."""

    space: str = "macro"
    layers: Annotated[tuple[MacroLayer, ...], Field(min_length=1, max_length=MOST_LAYERS)]

    @model_validator(mode="after")
    def _check(self) -> Macro:
        for index, layer in enumerate(self.layers):
            L.check_indices(f"the skips of layer {index}", layer.skips, range(index))
        return self

    def network(self, image: nn.Variable, model: ModelConfig, mode: Mode) -> list[nn.Variable]:
        def layer(index: int, x: nn.Variable, earlier: list[nn.Variable]) -> list[nn.Variable]:
            choice = self.layers[index]
            x = F.relu(L.project("project", x, x.shape[1], mode.norm))
            skips = [mode.drop_path(earlier[source]) for source in choice.skips]
            return [_operation(choice.operation, x), *skips]

        return _stack(image, len(self.layers), layer, model, mode.norm)

    def space_keys(self) -> dict[str, Any]:
        return {"layers": len(self.layers)}

    def draw(self, figure: Any) -> None:
        """Draw layers from left to right, with their skips as arcs."""
        depth = len(self.layers)
        figure.set_size_inches(1.25 * (depth + 2), 3.2)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xlim=(-1.5, depth + 0.5), ylim=(-1, 1))
        boxes = [box(axes, -1, 0, "stem")]
        for index, layer in enumerate(self.layers):
            name = "\n".join(layer.operation.rsplit("_", 1))
            boxes.append(box(axes, index, 0, f"{index}: {name}", layer.operation))
            if index and index in L.reductions(depth):
                axes.text(index - 0.5, 0.06, "½", ha="center", color=INK)
            for source in layer.skips:  # arcs above and below by turns, flatter as they grow
                bend = (-1) ** (index - source) * (1.1 * (index - source) ** -0.55)
                arrow(axes, boxes[source + 1], boxes[-1], bend, ACCENT)
        boxes.append(box(axes, depth, 0, "classes"))
        for start, end in zip(boxes, boxes[1:]):
            arrow(axes, start, end)


class MacroSpace(Space):
    """For each layer: its operation, then whether it takes a skip from each earlier layer."""

    class Config(VariantConfig):
        layers: Annotated[int, Field(ge=1, le=MOST_LAYERS)] = 6
        """Layers in the network."""

    config: Config
    architecture = Macro

    @property
    def options(self) -> tuple[int, ...]:
        options = []
        for earlier_layers in range(self.config.layers):
            options += [len(OPERATIONS), *[2] * earlier_layers]
        return tuple(options)

    def decide(self, rollout: Rollout) -> None:
        anchors: list[nn.Variable] = []
        previous = rollout.start
        for _ in range(self.config.layers):
            rollout.read(previous)
            anchor = rollout.read(rollout.operation(len(OPERATIONS)))
            previous = rollout.any_of(anchors) if anchors else rollout.start
            anchors.append(anchor)

    def decode(self, decisions: Sequence[int]) -> Macro:
        remaining = iter(decisions)
        layers = []
        for index in range(self.config.layers):
            operation = OPERATIONS[next(remaining)]
            skips = tuple(earlier for earlier in range(index) if next(remaining))
            layers.append(MacroLayer(operation=operation, skips=skips))
        return Macro(layers=tuple(layers))

    def shared_network(
        self, image: nn.Variable, decisions: nn.Variable, model: ModelConfig
    ) -> nn.Variable:
        remaining = iter(F.split(decisions) if decisions.size > 1 else [decisions[0]])

        def layer(index: int, x: nn.Variable, earlier: list[nn.Variable]) -> list[nn.Variable]:
            gates = L.gates_of(next(remaining), OPERATIONS)
            operated = _any_operation(gates, x)
            return [operated, *(L.gated(next(remaining), output) for output in earlier)]

        return _stack(image, self.config.layers, layer, model, L.shared_norm)[-1]


def _stack(
    image: nn.Variable,
    depth: int,
    layer: Callable[[int, nn.Variable, list[nn.Variable]], list[nn.Variable]],
    model: ModelConfig,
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
