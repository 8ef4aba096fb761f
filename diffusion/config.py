"""The settings of training. The defaults are the diffusion/fashion preset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Optional

from pydantic import Field, ValidationInfo, field_validator, model_validator

from diffusion.autoencoders import AUTOENCODERS
from diffusion.networks import NETWORKS
from diffusion.networks.network import NetworkConfig
from diffusion.processes import PROCESSES
from diffusion.samplers import SAMPLERS
from diffusion.sampling.options import StepCount
from nnabla_core import Experiment, RunConfig
from nnabla_core.conditions import CONDITIONS, ConditionedData
from nnabla_core.config import (
    MOST_SAMPLES,
    BatchConfig,
    Decay,
    Fraction,
    Free,
    Natural,
    Positive,
    SampleCount,
    Tunable,
    VariantConfig,
)
from nnabla_core.optimizers import OPTIMIZERS
from nnabla_core.run import EmaConfig
from nnabla_core.scores import ImageEvalConfig

AverageWidth = Annotated[float, Field(ge=0.001, le=0.28)]
"""The relative width of a power-function average. A plain mean of all steps has 0.289."""


class ExamplesConfig(ConditionedData):
    """The `data` section: images, or points."""

    # A run's facts hold the fingerprint of the points, so their file may move.
    points: Free[Optional[str]] = None
    """Train on points instead of images: eight_gaussians, moons, or an (N, D) .npy file."""

    def image_keys(self) -> list[str]:
        """The keys that are set and say how to read images."""
        keys = self.model_dump(exclude_defaults=True, exclude={"points"})
        return [f"data.{key}" for key in keys]


class TrainConfig(BatchConfig, EmaConfig):
    """The `train` section: the batch, the optimiser and the average of the weights."""

    optimizer: VariantConfig = OPTIMIZERS.field("adam")
    """What turns gradients into updates."""
    learning_rate: Tunable[Positive] = 0.002
    """The optimiser's learning rate."""
    warm_up: Tunable[Natural] = 100
    """Iterations over which the learning rate rises from 0."""
    cool_down: Tunable[Fraction] = 0.0
    """The share of the run, at its end, over which the learning rate falls to 0."""
    clip_norm: Tunable[Optional[Positive]] = 1.0
    """The gradient is scaled down to this global norm; null for no limit."""
    clip_value: Tunable[Optional[Positive]] = None
    """Each entry of the gradient is limited to this; null for no limit."""
    label_dropout: Tunable[Decay] = 0.1
    """Share of the labels hidden from a conditional model, so that it can be guided."""
    ema_half_life: Tunable[Positive] = 500_000
    """Half-life of the averaged weights, in examples."""
    power_averages: tuple[AverageWidth, ...] = ()
    """Also keep power-function averages of these relative widths, such as [0.05,0.1], and by
    default every checkpoint. Sampling's ema_width then rebuilds any other width."""


class EvalConfig(ImageEvalConfig):
    """The `eval` section: how a run is sampled and scored while it trains."""

    not_scored: ClassVar[tuple[str, ...]] = ("grid", "held_out")
    remedies: ClassVar[Mapping[str, str]] = {
        "stalled": "Try a larger network, or a lower train.learning_rate.",
        "memorising": "Try more pictures, train.mirror=true, model.dropout=0.1 or a shorter run.",
        "collapsed": "Try more eval.steps, or a lower train.learning_rate.",
    }

    samples: SampleCount = 200
    """Generated examples, compared with as many real ones by the sliced Wasserstein distance."""
    sampler: VariantConfig = SAMPLERS.field("auto")
    """The sampler of evaluations. By default the process's own."""
    steps: Optional[StepCount] = None
    """The sampler's steps. By default its own number."""
    likelihood: Annotated[int, Field(ge=0, le=MOST_SAMPLES)] = 0
    """am, dsm, flow: log the negative log-likelihood of this many training examples."""
    held_out: Annotated[int, Field(ge=0, le=MOST_SAMPLES)] = 512
    """Log the loss on this many images of the data's validation or test split, if it has one."""


class DiffusionConfig(Experiment):
    """The settings of a diffusion run: its data, network, process, training and evaluation."""

    kind: ClassVar[str] = "diffusion"
    shared_batch: ClassVar[str] = "train.batch_size"

    auto: Free[bool] = False
    """In a new run, choose the keys that are not given from the pictures, device and time."""
    run: RunConfig = RunConfig(steps=2000, eval_every=1000, checkpoint_every=500)
    data: ExamplesConfig = ExamplesConfig()
    conditions: dict[str, Any] = CONDITIONS.fields()
    """The keys of data.attributes, data.captions and data.paired, and conditions of your own."""
    model: Any = NETWORKS.field("unet")
    """The network."""
    process: Any = PROCESSES.field("ddpm")
    """How data become noise, and what the network learns about the way back."""
    latent: Any = AUTOENCODERS.field("none")
    """An autoencoder, in whose codes the process works."""
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    @field_validator("model")
    @classmethod
    def _suit_the_data(cls, model: VariantConfig, info: ValidationInfo) -> VariantConfig:
        if model.variant is None:  # only a checkpoint names it, so its class is not at hand
            return model
        if not isinstance(model, NetworkConfig):
            raise ValueError(f"the Config of {model.name} must subclass diffusion.NetworkConfig")
        has_points = "data" in info.data and info.data["data"].points is not None
        return model.for_points() if has_points and not model.image_keys() else model

    @model_validator(mode="after")
    def _check_combinations(self) -> DiffusionConfig:
        if self.model.variant is None:  # the loader asks for trust in its module
            return self
        if self.model.pretrained is not None and self.run.init_from is not None:
            raise ValueError("model.pretrained and run.init_from both give weights; unset one")
        if self.model.pretrained is not None and self.latent.name not in ("none", "vae"):
            raise ValueError("With model.pretrained, latent must be none, or its own vae")
        if self.data.points is not None:
            for_images = self.data.image_keys()
            for_images += [f"model.{key}" for key in self.model.image_keys()]
            if self.model.pretrained is not None:
                for_images.append("model.pretrained")
            if self.conditions:
                for_images.append("conditions")
            if self.auto:
                for_images.append("auto")
            if self.train.mirror:
                for_images.append("train.mirror")
            if for_images:
                raise ValueError(f"{for_images[0]} is for images, but data.points is set")
        return self
