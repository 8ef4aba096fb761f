"""StyleGAN2's generator and discriminator (Karras et al. 2020, figures 2d, 7b and 7c)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Optional

import nnabla as nn
import nnabla.functions as F
from pydantic import Field

from nnabla_core.config import Count, Positive, Tunable, VariantConfig
from nnabla_gan.networks import layers
from nnabla_gan.networks.network import (
    Depth,
    Discrimination,
    Discriminator,
    Generator,
    Rendering,
    Width,
)


class StyleGan2Generator(Generator):
    """Modulated convolutions from a learned constant, with an image summed over resolutions."""

    class Config(VariantConfig):
        """The settings of StyleGAN2's generator."""

        mapping_layers: Depth = 2
        """Dense layers from z to w."""
        w_size: Optional[Width] = None
        """Length of w; by default model.latent_size."""
        clamp: Optional[Positive] = None
        """Hold each convolution's output within this. NVIDIA's 16-bit models use 256."""
        normalise_jointly: bool = False
        """Normalise z and the label's embedding as one vector, as NVIDIA's first release did."""

    config: Config
    takes_attributes = True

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
            has_labels = self.architecture.has_labels
            x = self._with_label(z, label) if has_labels else layers.normalise(z)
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


class StyleGan2Discriminator(Discriminator):
    """Residual blocks, a minibatch standard deviation, and a projection on the label."""

    class Config(VariantConfig):
        """The settings of StyleGAN2's discriminator."""

        stddev_group: Tunable[Count] = 4
        """Examples that the discriminator compares; the batch size's nearest divisor is used."""
        residual: bool = True
        """A skip connection around each block. NVIDIA's CIFAR-10 models have none."""
        clamp: Optional[Positive] = None
        """Hold each convolution's output within this. NVIDIA's 16-bit models use 256."""
        label_layers: Optional[Annotated[int, Field(ge=0, le=64)]] = None
        """Condition as StyleGAN2-ADA does, with this many dense layers on the label's embedding."""

    config: Config
    takes_attributes = True

    def discriminate(self, image: nn.Variable, label: nn.Variable, batches: int) -> Discrimination:
        """image (N, channels, height, width), label (N,) -> logits (N, 1), and each size's maps."""
        sizes = self.architecture.sizes
        widths = self.architecture.discriminator_widths
        with self.scope:
            features = [self._convolve("from_image", image, widths[-1], kernel=1)]
            for size, width in zip(sizes[:0:-1], widths[-2::-1]):
                with nn.parameter_scope(str(size)):
                    features.append(self._block(features[-1], width))
            with nn.parameter_scope("head"):
                return Discrimination(self._head(features[-1], label, batches), features)

    @property
    def group_size(self) -> int:
        """The examples in a group of the minibatch standard deviation."""
        return self.config.stddev_group

    def first_layers(self, sizes: int) -> tuple[str, ...]:
        """The sub-scopes at the largest `sizes` resolutions."""
        blocks = [str(size) for size in self.architecture.sizes[:0:-1]]
        return ("from_image", *blocks[:sizes])

    def _convolve(
        self, name: str, x: nn.Variable, width: int, kernel: int = 3, down: bool = False
    ) -> nn.Variable:
        x = layers.activate(layers.convolution(name, x, width, kernel, down))
        return layers.clamped(x, self.config.clamp)

    def _block(self, x: nn.Variable, width: int) -> nn.Variable:
        skip = None
        if self.config.residual:
            skip = layers.convolution("skip", x, width, kernel=1, down=True, bias=False)
        x = self._convolve("conv", x, x.shape[1])
        x = self._convolve("down", x, width, down=True)
        return x if skip is None else (x + skip) / math.sqrt(2)

    def _head(self, x: nn.Variable, label: nn.Variable, batches: int) -> nn.Variable:
        classes = self.architecture.classes
        width = x.shape[1]
        group = layers.group_size(x.shape[0] // batches, self.group_size)
        x = self._convolve("conv", layers.minibatch_stddev(x, group), width)
        x = layers.activate(layers.dense("dense", x, width))
        if not self.architecture.has_labels:
            return layers.dense("logit", x, 1)
        if self.config.label_layers is None:
            logit = layers.dense("logit", x, 1)
            return logit + layers.projection(x, layers.embedding("label", label, classes, width))
        embedded = layers.normalise(layers.embedding("label", label, classes, width))
        with nn.parameter_scope("mapping"):
            embedded = layers.mapping_layers(embedded, width, self.config.label_layers)
        return layers.projection(layers.dense("logit", x, width), embedded)
