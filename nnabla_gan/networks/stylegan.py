"""The first StyleGAN (Karras et al. 2019, figure 1b; the discriminator of 2018, table 2)."""

from __future__ import annotations

from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F

from nnabla_core import aligned
from nnabla_core.config import Count, Tunable, VariantConfig
from nnabla_gan.growth import Growing
from nnabla_gan.networks import layers
from nnabla_gan.networks.network import (
    Depth,
    Discrimination,
    Discriminator,
    Generator,
    Rendering,
)


class StyleGanGenerator(Generator, Growing):
    """Convolutions from a learned constant, each followed by noise and AdaIN. It can grow."""

    class Config(VariantConfig):
        """The settings of the first StyleGAN's generator."""

        mapping_layers: Depth = 2
        """Dense layers from z to w."""

    config: Config
    takes_attributes = True

    @property
    def style_layers(self) -> int:
        """Two at each resolution."""
        return 2 * len(self.architecture.sizes)

    @property
    def active_layers(self) -> int:
        """The style layers at the resolutions that are not left out."""
        return self.style_layers - 2 * self.left_out

    @property
    def noise_shapes(self) -> list[tuple[int, int]]:
        """One map for each style layer."""
        return [shape for shape in self.architecture.shapes for _ in range(2)]

    def mapping(self, z: nn.Variable, label: nn.Variable) -> nn.Variable:
        """z (N, latent_size), label (N,) -> w (N, latent_size)."""
        classes = self.architecture.classes
        with self.scope / "mapping":
            if self.architecture.has_labels:
                z = F.concatenate(z, layers.embedding("label", label, classes, self.w_size), axis=1)
            x = layers.normalise(z)
            return layers.mapping_layers(x, self.w_size, self.config.mapping_layers)

    def synthesis(self, ws: nn.Variable, noise: Sequence[nn.Variable]) -> Rendering:
        """ws (N, style_layers, w_size) -> the images, and the output of each style layer."""
        architecture = self.architecture
        sizes = architecture.sizes
        features: list[nn.Variable] = []

        def style(name: str, x: nn.Variable) -> nn.Variable:
            index = len(features)
            features.append(styled(name, x, ws[:, index], noise[index]))
            return features[-1]

        with self.scope / "synthesis":
            shape = (architecture.generator_widths[0], *architecture.first_shape)
            x = F.broadcast(
                layers.filled_parameter("constant", (1, *shape), 1), (ws.shape[0], *shape)
            )
            image = None
            for size, width in zip(sizes[: self.active_layers // 2], architecture.generator_widths):
                if size > 4:
                    x = layers.convolution(f"{size}/up", layers.enlarge(x), width, 3, bias=False)
                    x = layers.soften(x)
                x = style(f"{size}/up", x)
                x = layers.convolution(f"{size}/conv", x, width, 3, bias=False)
                x = style(f"{size}/conv", x)
                new = layers.convolution(f"{size}/to_image", x, architecture.channels, kernel=1)
                level = sizes[::-1].index(size)
                image = new if image is None else self.blend(new, layers.enlarge(image), level)
        return Rendering(layers.enlarge(image, 2**self.left_out), features)


def styled(name: str, x: nn.Variable, w: nn.Variable, noise: nn.Variable) -> nn.Variable:
    """Noise, bias, activation, then AdaIN (eq. 1). x is (N, C, H, W), and w (N, w_size)."""
    width = x.shape[1]
    strength = layers.filled_parameter(f"{name}/noise_strength", (1, width, 1, 1))
    bias = layers.filled_parameter(f"{name}/b", (1, width, 1, 1))
    x = layers.activate(x + noise * strength + bias)

    x = x - F.mean(x, axis=(2, 3), keepdims=True)
    x = x * (F.mean(x * x, axis=(2, 3), keepdims=True) + 1e-8) ** -0.5
    scale = layers.dense(f"{name}/scale", w, width, bias=1.0)
    shift = layers.dense(f"{name}/shift", w, width)
    return x * aligned(scale, x) + aligned(shift, x)


class StyleGanDiscriminator(Discriminator, Growing):
    """Plain blocks that halve the size, with an entrance for the image at each. It can grow."""

    class Config(VariantConfig):
        """The settings of the first StyleGAN's discriminator."""

        stddev_group: Tunable[Count] = 4
        """Examples that the discriminator compares; the batch size's nearest divisor is used."""

    config: Config
    takes_attributes = True

    def discriminate(self, image: nn.Variable, label: nn.Variable, batches: int) -> Discrimination:
        """image (N, channels, height, width), label (N,) -> logits (N, 1), and each size's maps."""
        sizes = self.architecture.sizes[::-1]  # by level
        widths = self.architecture.discriminator_widths[::-1]
        first = self.left_out
        with self.scope:
            image = layers.shrink(image, 2**first)
            features = [_from_image(sizes[first], image, widths[first])]
            for level in range(first, len(sizes) - 1):
                x = _block(sizes[level], features[-1], widths[level + 1])
                image = layers.shrink(image)
                direct = _from_image(sizes[level + 1], image, widths[level + 1])
                features.append(self.blend(x, direct, level))
            with nn.parameter_scope("head"):
                return Discrimination(self._head(features[-1], label, batches), features)

    @property
    def group_size(self) -> int:
        """The examples in a group of the minibatch standard deviation."""
        return self.config.stddev_group

    def first_layers(self, sizes: int) -> tuple[str, ...]:
        """The sub-scopes at the largest `sizes` resolutions."""
        return tuple(str(size) for size in self.architecture.sizes[::-1][:sizes])

    def _head(self, x: nn.Variable, label: nn.Variable, batches: int) -> nn.Variable:
        classes = self.architecture.classes
        width = x.shape[1]
        x = layers.minibatch_stddev(x, layers.group_size(x.shape[0] // batches, self.group_size))
        x = layers.activate(layers.convolution("conv", x, width, kernel=3))
        x = layers.activate(layers.dense("dense", x, width))
        logit = layers.dense("logit", x, 1)
        if not self.architecture.has_labels:
            return logit
        return logit + layers.projection(x, layers.embedding("label", label, classes, width))


def _from_image(size: int, image: nn.Variable, width: int) -> nn.Variable:
    return layers.activate(layers.convolution(f"{size}/from_image", image, width, kernel=1))


def _block(size: int, x: nn.Variable, width: int) -> nn.Variable:
    x = layers.activate(layers.convolution(f"{size}/conv", x, x.shape[1], kernel=3))
    x = layers.convolution(f"{size}/down", layers.soften(x), width, kernel=3)
    return layers.activate(layers.shrink(x))
