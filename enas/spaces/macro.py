"""The macro space (Pham et al. 2018, section 2.3): an operation and skips for every layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, get_args

import nnabla as nn
import nnabla.functions as F
from pydantic import Field, model_validator

from enas.drawing import draw_layers
from enas.networks import macro
from enas.networks.layers import MOST_LAYERS, Mode, NetworkConfig, check_indices, gates_of
from enas.networks.rollout import Rollout
from enas.spaces.space import Architecture, Space
from nnabla_core.config import VariantConfig

OPERATIONS = get_args(macro.Operation)


class Macro(Architecture):
    """A network of the macro space."""

    space: str = "macro"
    layers: Annotated[tuple[macro.Layer, ...], Field(min_length=1, max_length=MOST_LAYERS)]

    @model_validator(mode="after")
    def _check(self) -> Macro:
        for index, layer in enumerate(self.layers):
            check_indices(f"the skips of layer {index}", layer.skips, range(index))
        return self

    def network(self, image: nn.Variable, model: NetworkConfig, mode: Mode) -> list[nn.Variable]:
        return macro.standalone(image, self.layers, model, mode)

    def space_keys(self) -> dict[str, Any]:
        return {"layers": len(self.layers)}

    def draw(self, figure: Any) -> None:
        draw_layers(figure, self.layers)


class MacroSpace(Space):
    """For each layer: its operation, then whether it takes a skip from each earlier layer."""

    class Config(VariantConfig):
        former_keys = {"model.layers": "layers"}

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
            layers.append(macro.Layer(operation=operation, skips=skips))
        return Macro(layers=tuple(layers))

    def shared_network(
        self, image: nn.Variable, decisions: nn.Variable, model: NetworkConfig
    ) -> nn.Variable:
        remaining = iter(F.split(decisions) if decisions.size > 1 else [decisions[0]])
        layers = []
        for index in range(self.config.layers):
            operation = gates_of(next(remaining), OPERATIONS)
            skips = [next(remaining) for _ in range(index)]
            layers.append((operation, skips))
        return macro.shared(image, layers, model)
