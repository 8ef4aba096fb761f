"""The first StyleGAN's discriminator (Karras et al. 2018, table 2, with the blur of 2019)."""

from __future__ import annotations

import nnabla as nn

from nnabla_core.config import Count, Tunable, VariantConfig
from nnabla_gan.discriminators.discriminator import Discrimination, Discriminator
from nnabla_gan.growth import Growing
from nnabla_gan.networks import layers


class StyleGanDiscriminator(Discriminator, Growing):
    """Plain blocks that halve the size, with an entrance for the image at each. It can grow."""

    class Config(VariantConfig):
        """The settings of the first StyleGAN's discriminator."""

        stddev_group: Tunable[Count] = 4
        """Examples that the discriminator compares; the batch size's nearest divisor is used."""

    config: Config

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
        if not classes:
            return logit
        return logit + layers.projection(x, layers.embedding("label", label, classes, width))


def _from_image(size: int, image: nn.Variable, width: int) -> nn.Variable:
    return layers.activate(layers.convolution(f"{size}/from_image", image, width, kernel=1))


def _block(size: int, x: nn.Variable, width: int) -> nn.Variable:
    x = layers.activate(layers.convolution(f"{size}/conv", x, x.shape[1], kernel=3))
    x = layers.convolution(f"{size}/down", layers.soften(x), width, kernel=3)
    return layers.activate(layers.shrink(x))
