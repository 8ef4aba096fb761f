"""StyleGAN2's discriminator (Karras et al. 2020, figure 7c)."""

from __future__ import annotations

import math
from typing import Optional

import nnabla as nn

from nnabla_core.config import Count, Natural, Positive, Tunable, VariantConfig
from nnabla_gan.discriminators.discriminator import Discrimination, Discriminator
from nnabla_gan.networks import layers


class StyleGan2Discriminator(Discriminator):
    """Residual blocks, a minibatch standard deviation, and a projection on the label."""

    class Config(VariantConfig):
        """The settings of StyleGAN2's discriminator."""

        former_keys = {"model.stddev_group": "stddev_group"}

        stddev_group: Tunable[Count] = 4
        """Examples that the discriminator compares; the batch size's nearest divisor is used."""
        residual: bool = True
        """A skip connection around each block. NVIDIA's CIFAR-10 models have none."""
        clamp: Optional[Positive] = None
        """Hold each convolution's output within this. NVIDIA's 16-bit models use 256."""
        label_layers: Optional[Natural] = None
        """Condition as StyleGAN2-ADA does, with this many dense layers on the label's embedding."""

    config: Config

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
        if not classes:
            return layers.dense("logit", x, 1)
        if self.config.label_layers is None:
            logit = layers.dense("logit", x, 1)
            return logit + layers.projection(x, layers.embedding("label", label, classes, width))
        embedded = layers.normalise(layers.embedding("label", label, classes, width))
        with nn.parameter_scope("mapping"):
            embedded = layers.mapping_layers(embedded, width, self.config.label_layers)
        return layers.projection(layers.dense("logit", x, width), embedded)
