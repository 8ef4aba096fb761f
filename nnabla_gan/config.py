"""The settings of GAN training. The defaults are the stylegan2/fashion preset."""

from __future__ import annotations

from typing import ClassVar, Optional

from pydantic import model_validator

from nnabla_core import Config, DataConfig, Experiment, RunConfig
from nnabla_core.config import (
    BatchConfig,
    Count,
    Fraction,
    Free,
    Natural,
    Positive,
    Tunable,
    VariantConfig,
)
from nnabla_core.optimizers import OPTIMIZERS
from nnabla_core.run import EmaConfig
from nnabla_core.scores import ImageEvalConfig
from nnabla_gan.augmentation import AugmentConfig
from nnabla_gan.growth import GrowthConfig
from nnabla_gan.losses import LOSSES
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
from nnabla_gan.networks.network import GanArchitecture, doublings
from nnabla_gan.regularisers import REGULARISERS


class ModelConfig(Config):
    """The sizes of the networks, whichever generator and discriminator are chosen."""

    latent_size: Count = 64
    """Length of z."""
    channel_base: Optional[Count] = None
    """A layer at s pixels has channel_base / s feature maps. By default the last has 16."""
    channel_max: Count = 48
    """The most feature maps in a layer."""
    generator_widths: Optional[tuple[Count, ...]] = None
    """Feature maps at 4, 8, 16, ... pixels, in place of channel_base and channel_max."""
    discriminator_widths: Optional[tuple[Count, ...]] = None
    """The same for the discriminator."""
    conditional: Optional[bool] = None
    """Condition on class labels. By default, if the images have two classes or more."""


class TrainConfig(EmaConfig, BatchConfig):
    """The batch, the loss, the optimiser and the average of the generator's weights."""

    former_names = {
        "generator_rate": "generator_learning_rate",
        "discriminator_rate": "discriminator_learning_rate",
        "beta1": "optimizer.beta1",
        "beta2": "optimizer.beta2",
    }

    loss: VariantConfig = LOSSES.field("logistic")
    """The adversarial loss."""
    optimizer: VariantConfig = OPTIMIZERS.field("adam", beta1=0.0, beta2=0.99)
    """The optimiser of both networks."""
    generator_learning_rate: Tunable[Positive] = 0.006
    """The generator's learning rate."""
    discriminator_learning_rate: Tunable[Positive] = 0.006
    """The discriminator's learning rate."""
    cool_down: Tunable[Fraction] = 0.0
    """The share of the run, at its end, over which both learning rates fall to 0."""
    mixing: Tunable[Fraction] = 0.9
    """Probability that a training image is made from two latents."""


class AdaptConfig(Config):
    """The keys of fine-tuning, beside the regularisers cdc and ewc."""

    frozen_sizes: Natural = 0
    """Freeze the discriminator's layers at this many sizes, from the largest down."""


class EvalConfig(ImageEvalConfig):
    """The pictures and scores of each evaluation."""

    remedies = {
        "memorising": "Try augment.mode=adaptive, train.mirror=true or more images.",
        "collapsed": "Try a larger regularisers.r1.weight, or lower learning rates.",
        "stalled": "Try a larger model.channel_max, or lower learning rates.",
    }


class GanConfig(Experiment):
    """The settings of one GAN training run."""

    kind: ClassVar[str] = "stylegan2"
    shared_batch: ClassVar[str] = "train.batch_size"

    auto: Free[bool] = False
    """In a new run, choose the keys that are not given from the pictures, device and time."""
    run: RunConfig = RunConfig(steps=4000, eval_every=1000, checkpoint_every=1000)
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    generator: VariantConfig = GENERATORS.field("stylegan2")
    """The generator."""
    discriminator: VariantConfig = DISCRIMINATORS.field("stylegan2")
    """The discriminator."""
    train: TrainConfig = TrainConfig()
    regularisers: dict[str, VariantConfig] = REGULARISERS.fields("r1", "path_length", "cdc", "ewc")
    """Extra terms of the two losses, each under a label. One whose weight is 0 is off."""
    growth: GrowthConfig = GrowthConfig()
    augment: AugmentConfig = AugmentConfig()
    adapt: AdaptConfig = AdaptConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _check(self) -> GanConfig:
        largest = self.sizes[-1]
        if self.growth.start_size not in (None, *self.sizes):
            raise ValueError(f"growth.start_size must be one of {self.sizes}, or null")
        for label in self.regularisers.keys() & {"generator", "discriminator", "ema", "lod"}:
            raise ValueError(f"regularisers.{label} has the name of a step. Choose another label")
        model = self.model
        has_widths = model.generator_widths and model.discriminator_widths
        if not has_widths and self.channel_base < largest:
            raise ValueError(f"model.channel_base must be at least {largest}, for this data.size")
        for key in ("generator_widths", "discriminator_widths"):
            if len(getattr(model, key) or self.sizes) != len(self.sizes):
                raise ValueError(
                    f"model.{key} needs one number for each of {len(self.sizes)} resolutions"
                )
        return self

    @property
    def sizes(self) -> list[int]:
        """The names of the networks' resolutions: 4, 8, 16, ..., as `GanArchitecture.sizes`."""
        return [4 << level for level in range(doublings(self.data.height, self.data.width) + 1)]

    @property
    def channel_base(self) -> int:
        """model.channel_base, or its default."""
        return self.model.channel_base or 16 * self.sizes[-1]

    def architecture(self, channels: int, classes: int) -> GanArchitecture:
        """The shapes that these settings give, for data with so many channels and classes."""
        model = self.model
        scale = self.sizes[-1] // 4
        widths = tuple(min(self.channel_base // size, model.channel_max) for size in self.sizes)
        return GanArchitecture(
            channels=channels,
            classes=classes,
            latent_size=model.latent_size,
            generator_widths=model.generator_widths or widths,
            discriminator_widths=model.discriminator_widths or widths,
            first_shape=(self.data.height // scale, self.data.width // scale),
        )
