"""Feature moment matching, as a second critic of the generator."""

from __future__ import annotations

from nnabla_core.config import Count, NonNegative, Tunable
from nnabla_core.scores import moment_loss
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser


class FeatureMoments(Regulariser):
    """Match the means and covariances of a pretrained network's features to the real images'."""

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
