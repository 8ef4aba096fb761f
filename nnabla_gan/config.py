"""The settings of StyleGAN2 training. The defaults are the stylegan2/fashion preset."""

from __future__ import annotations

from typing import Annotated, ClassVar, Optional

from pydantic import Field, model_validator

from nnabla_core import Config, DataConfig, Experiment, RunConfig
from nnabla_core.config.models import Count, Decay, Fraction, NonNegative, Positive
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
    conditional: Optional[bool] = None
    """Condition on class labels. By default, if the images have two classes or more."""
    stddev_group: Count = 4
    """Examples that the discriminator compares; the batch size's nearest divisor is used."""


class TrainConfig(Config):
    batch_size: Count = 16
    """Images in each iteration."""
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


class EvalConfig(Config):
    grid: Annotated[int, Field(ge=1, le=1024)] = 100
    """Images in the picture of each evaluation, always from the same latents."""
    images: Count = 1000
    """Real and generated images compared by the sliced Wasserstein distance."""


class GanConfig(Experiment):
    kind: ClassVar[str] = "stylegan2"

    run: RunConfig = RunConfig(steps=5000, eval_every=1000, checkpoint_every=1000)
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _check_size(self) -> GanConfig:
        if self.data.size not in SIZES:
            raise ValueError(f"data.size is {self.data.size}; StyleGAN2 needs one of {SIZES}")
        if (self.model.channel_base or self.data.size) < self.data.size:
            raise ValueError(f"model.channel_base must be at least data.size, {self.data.size}")
        return self

    def architecture(self, channels: int, classes: int) -> Architecture:
        model, sizes = self.model, [4, *(size for size in SIZES if size <= self.data.size)]
        base = model.channel_base or 16 * self.data.size
        widths = tuple(min(base // size, model.channel_max) for size in sizes)
        return Architecture(
            channels=channels,
            classes=classes,
            latent_size=model.latent_size,
            mapping_layers=model.mapping_layers,
            generator_widths=widths,
            discriminator_widths=widths,
            stddev_group=model.stddev_group,
        )
