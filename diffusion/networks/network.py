"""The contract of a network: a graph from a noisy batch, its time and its labels."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Optional

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope
from nnabla_core.config import Variant, VariantConfig


class NetworkConfig(VariantConfig):
    """The keys that the `model` section has for any network. A network's Config subclasses it."""

    conditional: Optional[bool] = None
    """Condition on class labels. By default, when generating images of two classes or more."""
    pretrained: Optional[str] = None
    """Fine-tune this diffusers model, a Hugging Face name or a folder. It decides the
    architecture, the process, and the images' size and channels."""

    def image_keys(self) -> list[str]:
        """The keys that are set and mean nothing for points."""
        return []

    def for_points(self) -> NetworkConfig:
        """The settings to use when the data are points, not images."""
        return self

    def problem(self, shape: tuple[int, ...]) -> str | None:
        """Why this network cannot be built for examples of this shape, or None if it can."""
        return None


class Network(Variant):
    """A network for any process. Implement `forward`."""

    Config = NetworkConfig

    def __init__(
        self, config: Any, scope: Scope, outputs: int, labels: int = 0, time_scale: float = 1.0
    ) -> None:
        """`outputs` is the number of output channels, and `labels` that of class labels, or 0."""
        super().__init__(config)
        self.scope = scope
        self.outputs = outputs
        self.labels = labels
        self.time_scale = time_scale

    @abstractmethod
    def forward(
        self, x: nn.Variable, t: nn.Variable, label: nn.Variable, training: bool
    ) -> nn.Variable:
        """Build the output, shaped like x but with `self.outputs` channels.

        x is (B, C, H, W) or (B, D). t and label are (B,). Parameters go into the network's scope.
        """

    def unused_keys(self) -> dict[str, str]:
        """The config's keys that have no effect in this setup, each with the reason."""
        return {}

    def __call__(
        self,
        x: nn.Variable,
        t: nn.Variable,
        label: nn.Variable,
        degraded: nn.Variable | None = None,
        training: bool = False,
    ) -> nn.Variable:
        if degraded is not None:
            x = F.concatenate(x, degraded, axis=1)
        with self.scope:
            return self.forward(x, t * self.time_scale, label, training)
