"""A term that keeps the generator's shapes and colours as varied as the real ones."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F

from nnabla_core.config import NonNegative, Tunable
from nnabla_core.scores import running_distance
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser

_THUMBNAIL_SIDE = 8
_BATCHES = 10  # over many, a generator matches the moments by changing from batch to batch


class Variety(Regulariser):
    """Match the mean and the covariance of the images' thumbnails to the real images'."""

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
