"""StyleGAN2's discriminator, aided by heads on a frozen pretrained network (Kumari et al. 2022).

Pretrained features tell objects from blobs at once, which a new discriminator must learn.
"""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope
from nnabla_core.scores import FeatureNetwork
from nnabla_gan.networks import layers
from nnabla_gan.networks.network import Discrimination, GanArchitecture, Width
from nnabla_gan.networks.stylegan2 import StyleGan2Discriminator

_LEAST_SIZE = 32
_HEAD_SIDE = 4
_USUAL_FEATURE = 0.6  # the mean of rectified features whose mean square is 1, roughly


class AidedDiscriminator(StyleGan2Discriminator):
    """Gives one logit from the pixels, and one from each of two depths of the frozen network."""

    class Config(StyleGan2Discriminator.Config):
        """The settings of the discriminator of pixels, and of the heads."""

        features: str = "timm/resnet18.a1_in1k"
        """The frozen ResNet or VGG: a Hugging Face name or a folder."""
        head_width: Width = 48
        """Feature maps in each head."""

    config: Config

    def __init__(self, config: Config, architecture: GanArchitecture, scope: Scope) -> None:
        size = max(_LEAST_SIZE, *architecture.shapes[-1])
        # This scope belongs to no engine, so its weights are constants and are not saved.
        self._frozen = FeatureNetwork(config.features, size, Scope("frozen"))
        super().__init__(config, architecture, scope)

    def discriminate(self, image: nn.Variable, label: nn.Variable, batches: int) -> Discrimination:
        """image (N, channels, height, width), label (N,) -> logits (N, 3)."""
        of_pixels = super().discriminate(image, label, batches)
        logits = [of_pixels.logits]
        _stem, *stages = self._frozen.directions(image, count=3)
        for depth, directions in enumerate(stages):
            with self.scope / f"aid{depth}":
                x = directions * math.sqrt(directions.shape[1]) - _USUAL_FEATURE
                x = layers.activate(layers.convolution("mix", x, self.config.head_width, kernel=1))
                x = layers.shrink(x, x.shape[2] // _HEAD_SIDE)
                logits.append(self._head(x, label, batches))
        return Discrimination(F.concatenate(*logits, axis=1), of_pixels.features)
