"""A network is a scope, and the function that builds its graph."""

from __future__ import annotations

from dataclasses import dataclass

import nnabla as nn
import nnabla.functions as F

from diffusion.networks import mlp, unet
from diffusion.networks.architecture import Architecture
from nnabla_core import Scope


@dataclass(frozen=True)
class Network:
    scope: Scope
    design: Architecture
    outputs: int
    labels: int = 0
    """Rows of the class embedding."""
    time_scale: float = 1.0
    """Brings t into the range that the embedding's frequencies suit."""

    def __call__(
        self,
        x: nn.Variable,
        t: nn.Variable,
        label: nn.Variable,
        degraded: nn.Variable | None = None,
        training: bool = False,
    ) -> nn.Variable:
        """x is (B, C, H, W) or (B, D); t and label are (B,); `degraded` is shaped like x."""
        kind = unet if x.ndim == 4 else mlp
        x = x if degraded is None else F.concatenate(x, degraded, axis=1)
        dropout = self.design.dropout if training else 0.0
        with self.scope:
            embedding = kind.embed(t * self.time_scale, label, self.labels, self.design)
            return kind.body(x, embedding, self.outputs, self.design, dropout)
