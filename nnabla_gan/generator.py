"""StyleGAN2's generator: z -> w -> one w for each layer -> an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope, aligned, constant
from nnabla_gan import layers
from nnabla_gan.architecture import Architecture


class Rendering(NamedTuple):
    image: nn.Variable
    features: list[nn.Variable]
    """The output of each 3x3 convolution."""


class Generator:
    def __init__(self, architecture: Architecture, scope: Scope) -> None:
        self.architecture, self.scope = architecture, scope
        self.dlatent_avg = scope.buffer("dlatent_avg", np.zeros((1, architecture.latent_size)))
        self.constant_noise = [
            scope.buffer(f"noise/{index}", nn.random.prng.randn(1, 1, size, size))
            for index, size in enumerate(architecture.noise_sizes)
        ]
        # A first graph creates the parameters, so that the scope is whole from here on.
        w = self.mapping(nn.Variable((1, architecture.latent_size)), nn.Variable((1,)))
        self.synthesis(self.per_layer(w), self.constant_noise)

    def mapping(self, z: nn.Variable, label: nn.Variable) -> nn.Variable:
        """z (N, latent), label (N,) -> w (N, latent). An unconditional model ignores labels."""
        classes, width = self.architecture.classes, self.architecture.latent_size
        with self.scope / "mapping":
            x = layers.normalise(z)
            if classes:
                embedded = layers.normalise(layers.embedding("label", label, classes, width))
                x = F.concatenate(x, embedded, axis=1)
            for index in range(self.architecture.mapping_layers):
                x = layers.activate(layers.dense(f"dense{index}", x, width, rate_multiplier=0.01))
        return x

    def per_layer(self, w: nn.Variable) -> nn.Variable:
        """w (N, latent) -> ws (N, layers, latent)."""
        batch, width = w.shape
        shape = (batch, self.architecture.style_layers, width)
        return F.broadcast(F.reshape(w, (batch, 1, width)), shape)

    def mix(self, first: nn.Variable, second: nn.Variable, cutoff: nn.Variable) -> nn.Variable:
        """ws whose layers below `cutoff` (N,) take the first w, and the others the second."""
        layer = constant(np.arange(self.architecture.style_layers)[None, :, None])
        below = F.less(layer, aligned(cutoff, layer)).apply(need_grad=False)
        return self.per_layer(first) * below + self.per_layer(second) * (1 - below)

    def truncate(self, ws: nn.Variable, psi: nn.Variable) -> nn.Variable:
        """Pull ws toward the average, by one `psi` for each layer."""
        average = F.reshape(self.dlatent_avg, (1, 1, -1))
        return ws + (average - ws) * F.reshape(1 - psi, (1, -1, 1))

    def random_noise(self, batch: int) -> list[nn.Variable]:
        return [F.randn(shape=(batch, 1, size, size)) for size in self.architecture.noise_sizes]

    def synthesis(self, ws: nn.Variable, noise: Sequence[nn.Variable]) -> Rendering:
        """ws (N, layers, latent) -> images (N, channels, size, size), about [-1, 1]."""
        architecture, features = self.architecture, list[nn.Variable]()

        def convolve(name: str, x: nn.Variable, width: int, up: bool = False) -> nn.Variable:
            index = len(features)
            features.append(
                layers.styled_convolution(name, x, ws[:, index], noise[index], width, up)
            )
            return features[-1]

        with self.scope / "synthesis":
            shape = (architecture.generator_widths[0], 4, 4)
            x = F.broadcast(layers.normal_parameter("constant", (1, *shape)), (ws.shape[0], *shape))
            image = None
            for size, width in zip(architecture.sizes, architecture.generator_widths):
                if size > 4:
                    x = convolve(f"{size}/up", x, width, up=True)
                x = convolve(f"{size}/conv", x, width)
                w = ws[:, len(features)]  # shared with the next size's first convolution
                detail = layers.to_image(f"{size}/to_image", x, w, architecture.channels)
                image = detail if image is None else layers.upsample(image) + detail
        return Rendering(image, features)
