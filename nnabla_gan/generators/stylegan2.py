"""StyleGAN2's generator (Karras et al. 2020, figures 2d and 7b)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

import nnabla as nn
import nnabla.functions as F

from nnabla_core.config import Count, Positive, VariantConfig
from nnabla_gan.generators.generator import Generator, Rendering
from nnabla_gan.networks import layers


class StyleGan2Generator(Generator):
    """Modulated convolutions from a learned constant, with an image summed over resolutions."""

    class Config(VariantConfig):
        """The settings of StyleGAN2's generator."""

        former_keys = {"model.mapping_layers": "mapping_layers"}

        mapping_layers: Count = 2
        """Dense layers from z to w."""
        w_size: Optional[Count] = None
        """Length of w; by default model.latent_size."""
        clamp: Optional[Positive] = None
        """Hold each convolution's output within this. NVIDIA's 16-bit models use 256."""
        normalise_jointly: bool = False
        """Normalise z and the label's embedding as one vector, as NVIDIA's first release did."""

    config: Config

    @property
    def w_size(self) -> int:
        """Length of w."""
        return self.config.w_size or self.architecture.latent_size

    @property
    def style_layers(self) -> int:
        """One w for each 3x3 convolution, and one for the last layer."""
        return 2 * len(self.architecture.sizes)

    @property
    def noise_shapes(self) -> list[tuple[int, int]]:
        """One map for each 3x3 convolution: one at the first resolution, and two at each other."""
        return [shape for shape in self.architecture.shapes for _ in range(2)][1:]

    def mapping(self, z: nn.Variable, label: nn.Variable) -> nn.Variable:
        """z (N, latent_size), label (N,) -> w (N, w_size)."""
        with self.scope / "mapping":
            x = self._with_label(z, label) if self.architecture.classes else layers.normalise(z)
            return layers.mapping_layers(x, self.w_size, self.config.mapping_layers)

    def synthesis(self, ws: nn.Variable, noise: Sequence[nn.Variable]) -> Rendering:
        """ws (N, style_layers, w_size) -> the images, and the output of each 3x3 convolution."""
        architecture = self.architecture
        features: list[nn.Variable] = []

        def convolve(name: str, x: nn.Variable, width: int, up: bool = False) -> nn.Variable:
            index = len(features)
            x = layers.styled_convolution(name, x, ws[:, index], noise[index], width, up)
            features.append(layers.clamped(x, self.config.clamp))
            return features[-1]

        with self.scope / "synthesis":
            shape = (architecture.generator_widths[0], *architecture.first_shape)
            x = F.broadcast(layers.normal_parameter("constant", (1, *shape)), (ws.shape[0], *shape))
            image = None
            for size, width in zip(architecture.sizes, architecture.generator_widths):
                if size > 4:
                    x = convolve(f"{size}/up", x, width, up=True)
                x = convolve(f"{size}/conv", x, width)
                w = ws[:, len(features)]  # shared with the next size's first convolution
                detail = layers.to_image(f"{size}/to_image", x, w, architecture.channels)
                detail = layers.clamped(detail, self.config.clamp)
                image = detail if image is None else layers.upsample(image) + detail
        return Rendering(image, features)

    def _with_label(self, z: nn.Variable, label: nn.Variable) -> nn.Variable:
        embedded = layers.embedding("label", label, self.architecture.classes, self.w_size)
        if self.config.normalise_jointly:
            return layers.normalise(F.concatenate(z, embedded, axis=1))
        return F.concatenate(layers.normalise(z), layers.normalise(embedded), axis=1)
