"""The settings of StyleGAN2 training. The defaults are the stylegan2/fashion preset."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Optional

from pydantic import Field, model_validator

from nnabla_core import Config, DataConfig, Experiment, RunConfig
from nnabla_core.config.models import (
    BatchConfig,
    Count,
    Decay,
    Fraction,
    Natural,
    NonNegative,
    Positive,
)
from nnabla_core.metrics.scorer import TrainingScores
from nnabla_gan.architecture import Architecture

SIZES = [2**power for power in range(3, 11)]


class ModelConfig(Config):
    latent_size: Count = 64
    """Length of z and of w."""
    mapping_layers: Count = 2
    """Dense layers from z to w."""
    channel_base: Optional[Count] = None
    """A layer at s pixels has channel_base / s feature maps. By default 16 times data.size."""
    channel_max: Count = 48
    """The most feature maps in a layer."""
    generator_widths: Optional[tuple[Count, ...]] = None
    """Feature maps at 4, 8, 16, ... pixels, in place of channel_base and channel_max."""
    discriminator_widths: Optional[tuple[Count, ...]] = None
    """The same for the discriminator."""
    conditional: Optional[bool] = None
    """Condition on class labels. By default, if the images have two classes or more."""
    stddev_group: Count = 4
    """Examples that the discriminator compares; the batch size's nearest divisor is used."""


class TrainConfig(BatchConfig):
    generator_rate: Positive = 0.006
    """Adam's learning rate for the generator."""
    discriminator_rate: Positive = 0.006
    """Adam's learning rate for the discriminator."""
    beta1: Decay = 0.0
    """Adam's decay of the mean gradient."""
    beta2: Decay = 0.99
    """Adam's decay of the mean squared gradient."""
    mixing: Fraction = 0.9
    """Probability that a training image is made from two latents."""
    r1_gamma: NonNegative = 0.5
    """Weight of the R1 penalty; 0 switches it off."""
    r1_every: Count = 16
    """Iterations between R1 steps."""
    path_length_weight: NonNegative = 0.0
    """Weight of the path-length penalty; 0 switches it off. The paper uses 2."""
    path_length_every: Count = 4
    """Iterations between path-length steps."""
    ema_half_life: Positive = 10_000
    """Half-life of the averaged generator, in images."""
    ema_ramp: NonNegative = 0.05
    """The half-life is at most this share of the images seen so far; 0 for no such limit."""


Transform = Literal["flip", "rotation", "translation", "scaling", "colour"]


class AugmentConfig(Config):
    mode: Literal["off", "fixed", "adaptive"] = "off"
    """Augment all that the discriminator sees. adaptive (ADA) suits small data sets."""
    p: Fraction = 0.0
    """Probability of each transform; when adaptive, at the start."""
    transforms: tuple[Transform, ...] = ("flip", "rotation", "translation", "scaling", "colour")
    """Any of flip, rotation (quarter turns), translation, scaling and colour."""
    target: Fraction = 0.6
    """p moves to hold the mean sign of the discriminator on real images at this."""
    reaction_images: Positive = 20_000
    """Over this many images, p moves by the sign's distance from its target."""
    max_p: Fraction = 0.8
    """The highest adaptive p. Nearer to 1, the transforms leak into the samples."""


class AdaptConfig(Config):
    frozen_sizes: Natural = 0
    """Freeze the discriminator's layers at this many sizes, from the largest down."""
    cdc_weight: NonNegative = 0.0
    """Weight of CDC's distance consistency, which brings anchors and patch heads; 0 is off."""
    anchor_share: Fraction = 0.25
    """With CDC, the share of each batch that is drawn near the anchors."""
    ewc_weight: NonNegative = 0.0
    """Weight of EWC's pull toward the source's weights; 0 is off."""
    fisher_examples: Count = 500
    """Examples in EWC's estimate of each weight's importance."""


class EvalConfig(TrainingScores):
    grid: Annotated[int, Field(ge=1, le=1024)] = 100
    """Images in the picture of each evaluation, always from the same latents."""
    images: Count = 1000
    """Real and generated images that the scores compare."""


class GanConfig(Experiment):
    kind: ClassVar[str] = "stylegan2"
    shared_batch: ClassVar[str] = "train.batch_size"

    run: RunConfig = RunConfig(steps=4000, eval_every=1000, checkpoint_every=1000)
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    augment: AugmentConfig = AugmentConfig()
    adapt: AdaptConfig = AdaptConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _check(self) -> GanConfig:
        if self.data.size not in SIZES:
            raise ValueError(f"data.size is {self.data.size}; StyleGAN2 needs one of {SIZES}")
        model = self.model
        if not model.generator_widths and (model.channel_base or self.data.size) < self.data.size:
            raise ValueError(f"model.channel_base must be at least data.size, {self.data.size}")
        for key in ("generator_widths", "discriminator_widths"):
            if len(getattr(model, key) or self.sizes) != len(self.sizes):
                raise ValueError(f"model.{key} needs one number for each of {self.sizes} pixels")
        if self.adapt.cdc_weight and self.train.part_size < 3:
            raise ValueError(
                "adapt.cdc_weight compares examples: use a train.batch_size of 3 or more "
                "for each part of train.accumulate"
            )
        if self.augment.mode == "fixed" and not self.augment.p:
            raise ValueError("augment.mode is fixed, so give augment.p")
        if self.augment.mode == "off" and self.augment.p:
            raise ValueError("augment.p has no effect until augment.mode is fixed or adaptive")
        return self

    @property
    def sizes(self) -> list[int]:
        return [4, *(size for size in SIZES if size <= self.data.size)]

    def architecture(self, channels: int, classes: int) -> Architecture:
        model = self.model
        base = model.channel_base or 16 * self.data.size
        widths = tuple(min(base // size, model.channel_max) for size in self.sizes)
        return Architecture(
            channels=channels,
            classes=classes,
            latent_size=model.latent_size,
            mapping_layers=model.mapping_layers,
            generator_widths=model.generator_widths or widths,
            discriminator_widths=model.discriminator_widths or widths,
            stddev_group=model.stddev_group,
        )
