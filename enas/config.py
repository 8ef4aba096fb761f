"""The settings of a search and of retraining. The defaults are the enas/fashion-macro preset."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Optional

from pydantic import Field, model_validator

from enas.architectures import MOST_LAYERS, MOST_NODES
from nnabla_core import Config, DataConfig, Experiment, RunConfig
from nnabla_core.config.models import Count, Decay, FullPath, Natural, NonNegative, Positive

Share = Annotated[float, Field(gt=0, lt=1)]


class SplitConfig(Config):
    validation: Share = 0.1
    """The share of each class that rewards the controller and is never trained on."""
    test: Share = 0.1
    """The share of each class that only the end of retraining sees, if there is no test_path."""
    test_path: Optional[FullPath] = None
    """Test images of their own, in any format that data.path takes."""

    @model_validator(mode="after")
    def _check(self) -> SplitConfig:
        if self.test_path is None and self.validation + self.test >= 1:
            raise ValueError("split.validation and split.test leave nothing to train on")
        return self


class NetworkConfig(Config):
    channels: Annotated[int, Field(ge=2, le=1024, multiple_of=2)] = 16
    """Feature maps at first. They double each time that the size halves."""
    cells: Annotated[int, Field(ge=3, le=MOST_LAYERS)] = 3
    """Micro space: cells in the network, the two reduction cells included."""
    stem_stride: Literal[1, 2, 4] = 2
    """The first convolution shrinks the image by this factor."""


class SpaceConfig(NetworkConfig):
    space: Literal["macro", "micro"] = "macro"
    """macro chooses every layer and its skips; micro chooses two cells, which are stacked."""
    layers: Annotated[int, Field(ge=2, le=MOST_LAYERS)] = 6
    """Macro space: layers in the network."""
    nodes: Annotated[int, Field(ge=1, le=MOST_NODES)] = 3
    """Micro space: nodes in each cell, besides its two inputs."""


class TrainConfig(Config):
    batch_size: Annotated[int, Field(ge=2, lt=2**31)] = 64
    """Images in each iteration."""
    learning_rate: Positive = 0.1
    """The rate at the top of the cosine."""
    final_rate: NonNegative = 0.0005
    """The rate at its foot."""
    schedule_steps: Optional[Count] = None
    """The length of the cosine. By default, run.steps as it was when the run began."""
    warm_restarts: bool = False
    """At the foot of the cosine, start another that is twice as long."""
    momentum: Decay = 0.9
    """The solver's momentum."""
    weight_decay: NonNegative = 3e-4
    """This times each weight is added to its gradient."""
    clip_norm: Positive = 5.0
    """The largest norm of the whole gradient."""
    mirror: bool = True
    """Flip half of the images left to right. Switch it off for digits or letters."""
    shift: Natural = 0
    """Move each image by up to this many pixels along each axis."""
    cutout: Natural = 0
    """Blank out a square of this many pixels in each image."""


class RegularisedConfig(TrainConfig):
    drop_path: Decay = 0.1
    """Probability of dropping a path. It rises from 0 to this over schedule_steps."""
    auxiliary_weight: NonNegative = 0.4
    """Weight of a second classifier, two thirds of the way up; 0 leaves it out."""


class ControllerConfig(Config):
    width: Count = 64
    """Units in the LSTM."""
    temperature: Positive = 5.0
    """Logits are divided by this."""
    logit_bound: Positive = 2.5
    """Then a tanh keeps them within this of 0, so that no choice dies out."""
    learning_rate: Positive = 0.0035
    """Adam's learning rate."""
    entropy_weight: NonNegative = 1e-4
    """Weight of the bonus for a sample's entropy, in nats."""
    baseline_decay: Decay = 0.9
    """Decay of the moving mean reward, at each update."""
    skip_rate: Share = 0.4
    """Macro space: the probability that each skip is pulled toward."""
    skip_weight: NonNegative = 0.1
    """Macro space: the weight of that pull, a mean KL divergence."""
    batch_size: Count = 8
    """Architectures in each update. They are scored on one batch of validation images."""
    updates: Count = 10
    """Updates in each round."""
    every: Count = 100
    """Iterations of the shared weights before each round."""


class EvalConfig(Config):
    candidates: Count = 10
    """Architectures sampled at each evaluation, and as many at random. The best sample is kept."""
    images: Count = 1000
    """The most validation images that each is scored on."""


class BaselineConfig(Config):
    count: Natural = 0
    """Also retrain this many random architectures of the same space, on the same budget."""


class _Stage(Experiment):
    stages: ClassVar[tuple[str, ...]] = ("search", "retrain")
    free_on_resume: ClassVar[tuple[str, ...]] = (
        *Experiment.free_on_resume,
        "split.test_path",  # the run's facts hold what these two paths lead to
        "architecture",
        "baseline",
    )

    data: DataConfig = DataConfig(size=28)
    split: SplitConfig = SplitConfig()


class SearchConfig(_Stage):
    kind: ClassVar[str] = "enas-search"
    stage: ClassVar[str] = "search"

    run: RunConfig = RunConfig(steps=3000, log_every=100, eval_every=1000, checkpoint_every=500)
    model: SpaceConfig = SpaceConfig()
    train: TrainConfig = TrainConfig()
    controller: ControllerConfig = ControllerConfig()
    eval: EvalConfig = EvalConfig()


class RetrainConfig(_Stage):
    kind: ClassVar[str] = "enas-retrain"
    stage: ClassVar[str] = "retrain"

    run: RunConfig = RunConfig(steps=4000, log_every=100, eval_every=1000, checkpoint_every=1000)
    architecture: Optional[FullPath] = None
    """An architecture file, or a search's folder. By default, the search in run.dir."""
    model: NetworkConfig = NetworkConfig(channels=24)
    train: RegularisedConfig = RegularisedConfig(cutout=6)
    baseline: BaselineConfig = BaselineConfig()
