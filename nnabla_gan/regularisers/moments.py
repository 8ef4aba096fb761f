"""Terms that match the generated images' means and covariances to the real images'."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_core.scores import moment_loss, running_distance
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser

_THUMBNAIL_SIDE = 8
_BATCHES = 10  # over many, a generator matches the moments by changing from batch to batch


class FeatureMoments(Regulariser):
    """The moments of a pretrained network's features, as a second critic of the generator."""

    class Config(Regulariser.Config):
        """The settings of feature moment matching."""

        weight: Tunable[NonNegative] = 20.0
        """Weight of the distance between the moments; 0 switches it off."""
        features: str = "timm/resnet18.a1_in1k"
        """The pretrained network, a ResNet or a VGG: a Hugging Face name or a folder."""
        batches: Tunable[Count] = 30
        """Recent batches over which the generated images' moments are averaged. With many, a
        generator can match them by changing from batch to batch, and loses variety."""

    config: Config

    network = "generator"

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The distance, on images that are not augmented."""
        config = self.config
        with self.state / "moments":
            distance = moment_loss(config.features, batch.fakes.image, batch.real, config.batches)
        return Penalty(distance)


class Variety(Regulariser):
    """The moments of thumbnails, which keep shapes and colours as varied as the real ones."""

    class Config(Regulariser.Config):
        """The settings of the variety term."""

        weight: Tunable[NonNegative] = 10.0
        """Weight of the distance between the thumbnails' moments; 0 switches it off."""

    network = "generator"

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The distance, on images that are not augmented."""
        generated = _thumbnails(batch.fakes.image)
        with self.state / "variety":
            return Penalty(running_distance(generated, _thumbnails(batch.real), _BATCHES))


def _thumbnails(images: nn.Variable) -> nn.Variable:
    """(N, features, 1, 1): a whole thumbnail is one feature vector."""
    cell = [math.ceil(side / _THUMBNAIL_SIDE) for side in images.shape[2:]]
    return F.reshape(F.average_pooling(images, cell), (images.shape[0], -1, 1, 1))
