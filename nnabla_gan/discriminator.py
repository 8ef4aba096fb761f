"""StyleGAN2's residual discriminator."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope
from nnabla_gan import layers
from nnabla_gan.architecture import Architecture
from nnabla_gan.layers import activate, convolution, dense


class Discriminator:
    def __init__(self, architecture: Architecture, scope: Scope, patches: bool = False) -> None:
        self.architecture, self.scope, self.patches = architecture, scope, patches
        self(nn.Variable((1, *architecture.image_shape)), nn.Variable((1,)))  # creates parameters

    def __call__(self, image: nn.Variable, label: nn.Variable, batches: int = 1) -> nn.Variable:
        """image (N, channels, size, size), label (N,) -> logits (N, 1), then any for patches.

        The images may be several `batches` end to end; none sees another's statistics.
        """
        maps = self.features(image)
        logit = self.head(maps[-1], label, batches)
        return F.concatenate(logit, *self.patch_heads(maps), axis=1) if self.patches else logit

    def first_layers(self, sizes: int) -> tuple[str, ...]:
        """The sub-scopes that work at the largest so many sizes."""
        blocks = [str(size) for size in self.architecture.sizes[:0:-1]]
        return ("from_image", *blocks[:sizes]) if sizes else ()

    def patch_heads(self, maps: list[nn.Variable]) -> list[nn.Variable]:
        """A logit for each place in the middle feature maps, which see only part of the image."""
        with self.scope / "patch":
            middle = maps[1:-1][:4] or maps[:1]
            logits = [convolution(str(x.shape[2]), x, width=1, kernel=3) for x in middle]
        return [F.reshape(x, (x.shape[0], -1)) for x in logits]

    def features(self, image: nn.Variable) -> list[nn.Variable]:
        """The feature maps at each size, from the image's own down to 4x4."""
        sizes, widths = self.architecture.sizes, self.architecture.discriminator_widths
        with self.scope:
            maps = [activate(convolution("from_image", image, widths[-1], kernel=1))]
            for size, width in zip(sizes[:0:-1], widths[-2::-1]):
                with nn.parameter_scope(str(size)):
                    maps.append(_residual_block(maps[-1], width))
        return maps

    def head(self, x: nn.Variable, label: nn.Variable, batches: int = 1) -> nn.Variable:
        classes, width = self.architecture.classes, x.shape[1]
        group = layers.group_size(x.shape[0] // batches, self.architecture.stddev_group)
        with self.scope / "head":
            x = activate(convolution("conv", layers.minibatch_stddev(x, group), width, kernel=3))
            x = activate(dense("dense", x, width))
            logit = dense("logit", x, 1)
            if classes:
                projection = x * layers.embedding("label", label, classes, width)
                logit = logit + F.sum(projection, axis=1, keepdims=True) / math.sqrt(width)
        return logit


def _residual_block(x: nn.Variable, width: int) -> nn.Variable:
    skip = convolution("skip", x, width, kernel=1, down=True, bias=False)
    x = activate(convolution("conv", x, x.shape[1], kernel=3))
    x = activate(convolution("down", x, width, kernel=3, down=True))
    return (x + skip) / math.sqrt(2)
