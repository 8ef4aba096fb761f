"""The settings of training. The defaults are the diffusion/fashion preset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, ClassVar, Optional

from pydantic import Field, model_validator

from diffusion.networks.architecture import Architecture
from diffusion.processes.settings import ProcessConfig, Sampler
from nnabla_core import Config, DataConfig, Experiment, RunConfig
from nnabla_core.config.models import BatchConfig, Count, Decay, Natural, NonNegative, Positive
from nnabla_core.metrics.scorer import TrainingScores

_FOR_POINTS = ("widths", "dropout", "cosines_first", "frequency_shift", "conditional")


class ExamplesConfig(DataConfig):
    points: Optional[str] = None
    """Train on points instead of images: eight_gaussians, moons, or an (N, D) .npy file."""


class ModelConfig(Architecture):
    conditional: Optional[bool] = None
    """Condition on class labels. By default, when generating images of two classes or more."""
    pretrained: Optional[str] = None
    """Fine-tune this diffusers model, a Hugging Face name or a folder. It decides the
    architecture, the process, and the images' size and channels."""

    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


class TrainConfig(BatchConfig):
    former_names: ClassVar[Mapping[str, str]] = {"flip": "mirror"}

    learning_rate: Positive = 0.002
    """Adam's learning rate."""
    warm_up: Natural = 100
    """Iterations over which the learning rate rises from 0."""
    clip_norm: Optional[Positive] = 1.0
    """The gradient is scaled down to this global norm; null for no limit."""
    clip_value: Optional[Positive] = None
    """Each entry of the gradient is limited to this; null for no limit."""
    label_dropout: Decay = 0.1
    """Share of the labels hidden from a conditional model, so that it can be guided."""
    ema_half_life: Positive = 500_000
    """Half-life of the averaged weights, in examples."""
    ema_ramp: NonNegative = 0.05
    """The half-life is at most this share of the examples seen so far; 0 for no such limit."""


class EvalConfig(TrainingScores):
    samples: Count = 200
    """Generated examples, compared with as many real ones by the sliced Wasserstein distance."""
    grid: Annotated[int, Field(ge=1, le=1024)] = 100
    """How many of those images the picture shows, always from the same noise."""
    sampler: Optional[Sampler] = None
    """By default the objective's own."""
    steps: Optional[Count] = None
    """By default the sampler's own."""
    likelihood: Natural = 0
    """am, dsm: log the negative log-likelihood of this many training examples."""


class DiffusionConfig(Experiment):
    kind: ClassVar[str] = "diffusion"
    shared_batch: ClassVar[str] = "train.batch_size"
    # A run's facts hold the fingerprint of the points, so their file may move.
    free_on_resume: ClassVar[tuple[str, ...]] = (*Experiment.free_on_resume, "data.points")

    run: RunConfig = RunConfig(steps=2000, eval_every=1000, checkpoint_every=500)
    data: ExamplesConfig = ExamplesConfig()
    model: ModelConfig = ModelConfig()
    process: ProcessConfig = ProcessConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _check_combinations(self) -> DiffusionConfig:
        if self.model.pretrained is not None and self.run.init_from is not None:
            raise ValueError("model.pretrained and run.init_from both give weights; unset one")
        if self.data.points is not None:
            for_images = [
                *(f"data.{key}" for key in _changed(self.data, "points")),
                *(f"model.{key}" for key in _changed(self.model, *_FOR_POINTS)),
                *["process.path"] * (self.process.path != "generation"),
                *["train.mirror"] * self.train.mirror,
            ]
            if for_images:
                raise ValueError(f"{for_images[0]} is for images, but data.points is set")
        has_likelihood = self.process.objective in ("am", "dsm")
        if self.eval.likelihood and not (has_likelihood and self.process.path == "generation"):
            raise ValueError("eval.likelihood needs am or dsm on the generation path; set it to 0")
        return self


def _changed(section: Config, *but: str) -> list[str]:
    return list(section.model_dump(exclude_defaults=True, exclude=set(but)))
