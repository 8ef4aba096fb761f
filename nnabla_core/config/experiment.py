"""The settings that every trainer has, and the sections that several share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Optional

from pydantic import Field, model_validator

from nnabla_core.config.schema import (
    BatchSize,
    Config,
    Count,
    Fraction,
    Free,
    FullPath,
    Natural,
    Positive,
    Seed,
    Tunable,
)
from nnabla_core.config.trust import Output


class EngineConfig(Config):
    """The keys that choose an engine and a device."""

    engine: Free[Literal["auto", "xla", "nnabla"]] = "auto"
    """What runs the graphs. auto is xla, unless only nnabla has GPU support installed."""
    device: Free[Literal["auto", "cpu", "cuda"]] = "auto"
    """auto is a GPU if the engine has GPU support installed."""


class RunConfig(EngineConfig):
    """The `run` section: where a run is kept, how long it is, and what runs it."""

    dir: Free[Output[Optional[FullPath]]] = None
    """The run's folder; by default runs/<config>."""
    steps: Free[Count] = 1000
    """Total iterations. Raise it to go on with a finished run."""
    minutes: Free[Optional[Positive]] = None
    """Wall time for the whole run, in place of run.steps. Raise it to go on with a finished run."""
    plan: Free[tuple[tuple[Positive, Natural, Fraction, Optional[Count]], ...]] = ()
    """Written by a run with run.minutes: how its iterations were paced, so that it repeats."""
    seed: Seed = 0
    """Decides the initial weights, the order of the data and all noise."""
    log_every: Free[Count] = 50
    """Iterations between lines of metrics.jsonl."""
    eval_every: Free[Optional[Count]] = 500
    """Iterations between evaluations; null for a tenth of run.steps, or for the clock alone under
    run.minutes. The last iteration is always evaluated."""
    checkpoint_every: Free[Optional[Count]] = 500
    """Iterations between checkpoints; null to save only by the clock and with each evaluation."""
    checkpoint_minutes: Free[Optional[Positive]] = 10.0
    """Also save whenever this long has passed without a checkpoint; null for never."""
    keep_checkpoints: Free[Annotated[int, Field(ge=2)]] = 3
    """How many of the newest checkpoints to keep."""
    max_skipped: Free[Count] = 20
    """End the run once a step has been skipped as not finite this many times in a row."""
    init_from: Free[Optional[FullPath]] = None
    """Another run, or a checkpoint file, whose weights a new run starts from."""
    precision: Literal["float32", "mixed", "tf32", "bfloat16", "float16"] = "float32"
    """Of training. mixed is the device's fastest arithmetic that is at least as exact as bfloat16;
    tf32, bfloat16 and float16 are meant for a GPU."""
    deterministic: Free[bool] = False
    """On a GPU, use only operations that repeat bit for bit, which are slower."""
    devices: Free[Annotated[int, Field(ge=1, le=64)]] = 1
    """GPUs for each process. A trainer that can share its batch splits it among all of them."""
    processes: Free[Optional[Count]] = None
    """Processes that share the run. By default, as many as mpirun or srun started."""
    rank: Free[Optional[Natural]] = None
    """Which of those processes this is, from 0. Process 0 writes the run's folder."""
    coordinator: Free[Output[Optional[Annotated[str, Field(pattern=r"^[^:\s]+:\d{1,5}$")]]]] = None
    """HOST:PORT, where process 0 waits for the others."""
    save_program: Free[Output[Optional[FullPath]]] = None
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
    """Which of `stages` this experiment is."""
    free_on_resume: ClassVar[tuple[str, ...]] = (
        "data.path",  # a run's facts hold the images' fingerprint, so they may move
        "data.skip_unreadable",
        "eval",
    )
    """Keys and sections that do not alter the training, besides those marked `Free`."""

    run: RunConfig = RunConfig()

    @classmethod
    def run_folder(cls, named: Path) -> Path:
        """Where this run is kept when run.dir is `named`. A later stage may use a sub-folder."""
        return named


class BatchConfig(Config):
    """The keys of a `train` section that describe a batch of images."""

    batch_size: BatchSize = 16
    """Examples in each iteration, over all processes."""
    accumulate: Count = 1
    """Work through each batch in this many parts, to save memory. It is still one update."""
    recompute: Free[bool] = False
    """On XLA, compute activations again in the backward pass, to save memory."""
    mirror: Tunable[bool] = False
    """Flip half of the real images left to right. For data that looks as right either way."""

    @model_validator(mode="after")
    def _even_parts(self) -> BatchConfig:
        if self.batch_size % self.accumulate:
            raise ValueError("train.batch_size must be a multiple of train.accumulate")
        return self

    @property
    def part_size(self) -> int:
        """Examples in each of the batch's parts."""
        return self.batch_size // self.accumulate
