"""The settings of a search and of retraining. The defaults are the enas/fashion-macro preset."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, ClassVar, Optional

from pydantic import Field, model_validator

from enas.networks.layers import ModelConfig
from enas.searchers import SEARCHERS
from enas.spaces import SPACES
from nnabla_core import Config, DataConfig, Experiment, RunConfig
from nnabla_core.config import (
    Count,
    Decay,
    Free,
    FullPath,
    Input,
    Natural,
    NonNegative,
    Positive,
    Tunable,
    VariantConfig,
)
from nnabla_core.optimizers import OPTIMIZERS
from nnabla_core.run import newest_whole

Share = Annotated[float, Field(gt=0, lt=1)]


class SplitConfig(Config):
    """The `split` section: which images are held out."""

    validation: Share = 0.1
    """The share of each class that rewards the controller and is never trained on."""
    test: Share = 0.1
    """The share of each class that only the end of retraining sees, if there is no test_path."""
    test_path: Free[Optional[FullPath]] = None  # a resume checks the images themselves
    """Test images of their own, in any format that data.path takes."""

    @model_validator(mode="after")
    def _check(self) -> SplitConfig:
        if self.test_path is None and self.validation + self.test >= 1:
            raise ValueError("split.validation and split.test leave nothing to train on")
        return self


class SearchModelConfig(ModelConfig):
    """The `model` section of a search."""

    space: VariantConfig = SPACES.field("macro")
    """macro chooses every layer and its skips; micro chooses two cells, which are stacked."""


class TrainConfig(Config):
    """The `train` keys that a search and retraining share."""

    batch_size: Annotated[int, Field(ge=2, le=65_536)] = 64
    """Images in each iteration."""
    optimizer: VariantConfig = OPTIMIZERS.field("momentum")
    """The optimiser. The default learning rate suits momentum alone."""
    learning_rate: Tunable[Positive] = 0.1
    """The rate at the top of the cosine."""
    final_rate: Tunable[NonNegative] = 0.0005
    """The rate at the end of the cosine."""
    schedule_steps: Tunable[Optional[Count]] = None
    """The length of the cosine. By default, run.steps as it first was, or all of run.minutes."""
    warm_restarts: Tunable[bool] = False
    """At the end of the cosine, start another that is twice as long."""
    weight_decay: Tunable[NonNegative] = 3e-4
    """This times each weight is added to its gradient."""
    clip_norm: Tunable[Positive] = 5.0
    """The largest norm of the whole gradient."""
    mirror: Tunable[bool] = True
    """Flip half of the images left to right. Switch it off for digits or letters."""
    shift: Tunable[Natural] = 0
    """Move each image by up to this many pixels along each axis."""
    cutout: Tunable[Natural] = 0
    """Blank out a square of this many pixels in each image."""


class SearchTrainConfig(TrainConfig):
    """The `train` section of a search."""

    uniform_steps: Optional[Natural] = None
    """Iterations that train uniformly random children, before the controller starts to learn.
    By default half of run.steps in the micro space, and none in the macro space."""


class RegularisedTrainConfig(TrainConfig):
    """The `train` section of retraining."""

    drop_path: Tunable[Decay] = 0.1
    """Probability of dropping a path. It rises from 0 to this over schedule_steps."""
    auxiliary_weight: Tunable[NonNegative] = 0.4
    """Weight of a second classifier, two thirds of the way up; 0 leaves it out."""


class EvalConfig(Config):
    """The `eval` section of a search."""

    candidates: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Architectures sampled at each evaluation, and as many at random. The best sample is kept."""
    images: Count = 1000
    """The most validation images that each is scored on."""


class BaselineConfig(Config):
    """The `baseline` section of retraining."""

    count: Annotated[int, Field(ge=0, le=100)] = 0
    """Also retrain this many random architectures of the same space, on the same budget."""


class _Stage(Experiment):
    """What a search and retraining share: their config files, their images and their split."""

    stages: ClassVar[tuple[str, ...]] = ("search", "retrain")

    data: DataConfig = DataConfig(size=28)
    split: SplitConfig = SplitConfig()


class SearchConfig(_Stage):
    """The settings of a search."""

    kind: ClassVar[str] = "enas-search"
    stage: ClassVar[str] = "search"

    run: RunConfig = RunConfig(steps=3000, log_every=100, eval_every=1000, checkpoint_every=500)
    model: SearchModelConfig = SearchModelConfig()
    train: SearchTrainConfig = SearchTrainConfig()
    controller: VariantConfig = SEARCHERS.field("lstm")
    """What proposes architectures: ENAS's LSTM, or random search with shared weights."""
    eval: Free[EvalConfig] = EvalConfig()


class RetrainConfig(_Stage):
    """The settings of training one architecture from scratch."""

    kind: ClassVar[str] = "enas-retrain"
    stage: ClassVar[str] = "retrain"

    run: RunConfig = RunConfig(steps=4000, log_every=100, eval_every=1000, checkpoint_every=1000)
    architecture: Free[Input[Optional[FullPath]]] = None  # a resume checks the contents
    """An architecture file, or a search's folder. By default, the search in run.dir."""
    model: ModelConfig = ModelConfig(channels=24)
    train: RegularisedTrainConfig = RegularisedTrainConfig(cutout=6)
    baseline: Free[BaselineConfig] = BaselineConfig()

    @classmethod
    def run_folder(cls, named: Path) -> Path:
        """In a search's folder, retraining goes in the sub-folder `retrain`."""
        newest = newest_whole(named, header_only=True)
        holds_search = newest is not None and newest.kind == SearchConfig.kind
        return named / "retrain" if holds_search else named
