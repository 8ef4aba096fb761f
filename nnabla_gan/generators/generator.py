"""The contract of a generator: z -> w -> one w for each layer -> an image."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope
from nnabla_core.config import Variant, VariantConfig
from nnabla_gan.networks.architecture import Architecture


class Rendering(NamedTuple):
    """What a generator's synthesis network returns."""

    image: nn.Variable
    """(N, channels, height, width), about [-1, 1]."""
    features: Sequence[nn.Variable] = ()
    """Intermediate feature maps. CDC needs them."""


class Generator(Variant):
    """A generator. A subclass defines `mapping` and `synthesis`, each inside `with self.scope`."""

    def __init__(self, config: VariantConfig, architecture: Architecture, scope: Scope) -> None:
        super().__init__(config)
        self.architecture = architecture
        self.scope = scope
        self.dlatent_avg = scope.buffer("dlatent_avg", np.zeros((1, self.w_size)))
        with scope:
            maps = [nn.random.prng.randn(1, 1, *shape) for shape in self.noise_shapes]
        self.constant_noise = [scope.buffer(f"noise/{i}", values) for i, values in enumerate(maps)]
        # A first graph creates the parameters, so that the scope is whole from here on.
        w = self.mapping(nn.Variable((1, architecture.latent_size)), nn.Variable((1,)))
        self.synthesis(self.per_layer(w), self.constant_noise)

    @abstractmethod
    def mapping(self, z: nn.Variable, label: nn.Variable) -> nn.Variable:
        """z (N, latent_size), label (N,) -> w (N, w_size). Unconditional models ignore `label`."""

    @abstractmethod
    def synthesis(self, ws: nn.Variable, noise: Sequence[nn.Variable]) -> Rendering:
        """ws (N, style_layers, w_size), and noise (N or 1, 1, h, w) for each of `noise_shapes`."""

    @property
    def w_size(self) -> int:
        """Length of w; by default that of z."""
        return self.architecture.latent_size

    @property
    def style_layers(self) -> int:
        """How many copies of w `synthesis` takes. With the default, 1, there is no mixing."""
        return 1

    @property
    def active_layers(self) -> int:
        """How many of those, from the first, reach the image. Mixing splits only these."""
        return self.style_layers

    @property
    def noise_shapes(self) -> list[tuple[int, int]]:
        """(height, width) of each noise map that `synthesis` takes; by default there are none."""
        return []

    def per_layer(self, w: nn.Variable) -> nn.Variable:
        """Repeat w (N, w_size) for each layer: (N, style_layers, w_size)."""
        batch, width = w.shape
        return F.broadcast(F.reshape(w, (batch, 1, width)), (batch, self.style_layers, width))

    def styles(self, z: nn.Variable, label: nn.Variable, psi: nn.Variable) -> nn.Variable:
        """The ws of a sample: truncated toward the average w, by one `psi` for each layer."""
        ws = self.per_layer(self.mapping(z, label))
        average = F.reshape(self.dlatent_avg, (1, 1, -1))
        return ws + (average - ws) * F.reshape(1 - psi, (1, -1, 1))
