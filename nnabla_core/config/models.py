"""The base of all settings, and the sections that several trainers share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Optional, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator


def _absolute(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except RuntimeError as error:  # an unknown ~user, or a loop of links
        raise ValueError(str(error)) from error


FullPath = Annotated[Path, AfterValidator(_absolute)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Fit = Literal["crop", "pad", "stretch"]
EngineName = Literal["auto", "xla", "nnabla"]
DeviceName = Literal["auto", "cpu", "cuda"]

_C = TypeVar("_C", bound="Config")


class Config(BaseModel):
    """Frozen settings. The docstring under each field is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    former_names: ClassVar[Mapping[str, str]] = {}
    """Old key -> its name today. Commands, files and checkpoints may still use the old one."""

    @model_validator(mode="before")
    @classmethod
    def _rename(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {cls.former_names.get(name, name): value for name, value in values.items()}

    def changed(self: _C, changes: Mapping[str, Any]) -> _C:
        """A checked copy with other values, as in `changed({"run.steps": 5})`."""
        values = self.model_dump()
        for key, value in changes.items():
            *sections, name = key.split(".")
            section = values
            for part in sections:
                section = section[part]
            section[name] = value
        return self.model_validate(values)


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """(dotted key, value) for each leaf."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class EngineConfig(Config):
    engine: EngineName = "auto"
    """What runs the graphs. auto is xla, unless only nnabla has GPU support installed."""
    device: DeviceName = "auto"
    """auto is a GPU if the engine has GPU support installed."""


class RunConfig(EngineConfig):
    dir: Optional[FullPath] = None
    """The run's folder; by default runs/<config>."""
    steps: Count = 1000
    """Total iterations. Raise it to go on with a finished run."""
    seed: Seed = 0
    """Decides the initial weights, the order of the data and all noise."""
    log_every: Count = 50
    """Iterations between lines of metrics.jsonl."""
    eval_every: Count = 500
    """Iterations between evaluations. The last iteration is always evaluated."""
    checkpoint_every: Count = 500
    """Iterations between checkpoints. The last iteration is always saved."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    """How many of the newest checkpoints to keep."""
    max_skipped: Count = 20
    """End the run once a step has been skipped as not finite this many times in a row."""
    init_from: Optional[FullPath] = None
    """Another run, or a checkpoint file, whose weights a new run starts from."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """Of the convolutions in training. 16 bits are meant for a GPU."""
    devices: Annotated[int, Field(ge=1, le=64)] = 1
    """GPUs for each process. StyleGAN2 and diffusion split each batch among all of them."""
    processes: Optional[Count] = None
    """Processes that share the run. By default, as many as mpirun or srun started."""
    rank: Optional[Natural] = None
    """Which of those processes this is, from 0. Process 0 writes the run's folder."""
    coordinator: Optional[Annotated[str, Field(pattern=r"^[^:\s]+:\d{1,5}$")]] = None
    """HOST:PORT, where process 0 waits for the others."""
    save_program: Optional[FullPath] = None
    """Do not train: write the next iteration and its state to this .npz, to run without nnabla."""


class Experiment(Config):
    """The settings of one training run."""

    kind: ClassVar[str] = "custom"
    """Written into checkpoints, so that each package opens only its own."""
    shared_batch: ClassVar[str] = ""
    """The key of the batch size, if several devices and processes may share a batch."""
    stages: ClassVar[tuple[str, ...]] = ()
    """Commands that share their config files. A top-level key named for one holds its own part."""
    stage: ClassVar[str] = ""
    free_on_resume: ClassVar[tuple[str, ...]] = (
        "run.dir",
        "run.steps",
        "run.engine",
        "run.device",
        "run.log_every",
        "run.eval_every",
        "run.checkpoint_every",
        "run.keep_checkpoints",
        "run.max_skipped",
        "run.devices",
        "run.processes",
        "run.rank",
        "run.coordinator",
        "run.save_program",
        "data.path",  # a run's facts hold the images' fingerprint, so they may move
        "data.skip_unreadable",
        "eval",
    )
    """Keys and sections that do not alter the training."""

    run: RunConfig = RunConfig()


class BatchConfig(Config):
    batch_size: Count = 16
    """Examples in each iteration, over all processes."""
    accumulate: Count = 1
    """Work through each batch in this many parts, to save memory. It is still one update."""
    mirror: bool = False
    """Flip half of the real images left to right. For data that looks as right either way."""

    @model_validator(mode="after")
    def _even_parts(self) -> BatchConfig:
        if self.batch_size % self.accumulate:
            raise ValueError("train.batch_size must be a multiple of train.accumulate")
        return self

    @property
    def part_size(self) -> int:
        return self.batch_size // self.accumulate


class DataConfig(Config):
    path: Optional[FullPath] = None
    """A folder, zip, .npz, .npy or IDX file; by default the bundled Fashion-MNIST images."""
    size: Annotated[int, Field(ge=1, le=4096)] = 32
    """Images are resized to this many pixels square."""
    channels: Optional[Literal[1, 3, 4]] = None
    """1 is grey, 3 colour, 4 colour with transparency. By default 1 if all is grey, else 3."""
    fit: Fit = "crop"
    """How an image that is not square becomes square."""
    skip_unreadable: bool = False
    """Leave out files that cannot be decoded, instead of stopping."""
    classes: tuple[str, ...] = ()
    """Use only these classes; by default all."""
    limit: Optional[Count] = None
    """Use only this many images, picked at random but always the same."""
    synthetic: Annotated[int, Field(ge=0, le=4096)] = 0
    """Use this many images of noise instead of any files. For benchmarks."""

    @model_validator(mode="after")
    def _one_source(self) -> DataConfig:
        if self.synthetic and self.path is not None:
            raise ValueError("data.path and data.synthetic are both set. Set data.synthetic=0")
        return self
