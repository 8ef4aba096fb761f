"""What `fit` asks of the thing that it trains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np

from nnabla_core.config import RunConfig
from nnabla_core.engine.engine import Engine
from nnabla_core.run.checkpoint import Checkpoint
from nnabla_core.run.plan import Plan
from nnabla_core.run.results import Table
from nnabla_core.run.transfer import transfer_weights


@dataclass(frozen=True)
class Evaluation:
    """The scores and pictures of a model at one step."""

    scores: Mapping[str, float] = field(default_factory=dict)
    pictures: Mapping[str, np.ndarray] = field(default_factory=dict)
    """uint8 (H, W, C) becomes a PNG in samples/, and (frames, H, W, C) a GIF."""
    merit: float | None = None
    """If given, the weights with the highest merit so far are kept as best.h5."""
    tables: Sequence[Table] = ()
    """Shown at the top of the report."""
    real: np.ndarray | None = None
    """A picture of real examples, which the report shows beside the first of `pictures`."""
    advice: Callable[[Mapping[str, Sequence[float]]], str] | None = None
    """From each metric's values so far, a few sentences on how the run is going."""


class Task:
    """What `fit` trains: a model with its data, one iteration at a time.

    A subclass keeps its engine as `self.engine` and defines `advance`; the rest is optional.
    Compile every training step in the constructor, so that all state exists before a resume.
    A task whose schedules depend on the run's length keeps a `Plan` as `self.plan`.
    """

    engine: Engine

    def advance(self, iteration: int) -> Mapping[str, Any]:
        """Run one iteration, counted from 0. The latest value of each scalar is logged."""
        raise NotImplementedError

    def evaluate(self, step: int) -> Evaluation:
        """Look at the model after `step` iterations, changing nothing that affects training."""
        return Evaluation()

    def preview(self, step: int) -> Mapping[str, np.ndarray]:
        """Only the cheap pictures of `evaluate`: for an early first look, and after Ctrl-C.

        A picture named real stands for `Evaluation.real`.
        """
        return {}

    def start(self, source: Checkpoint | None) -> None:
        """Prepare a new run. `source` is the checkpoint that run.init_from names.

        If some weights have a row for each class, give `transfer_weights` their `NamedAxis`.
        """
        if source is not None:
            transfer_weights(self.engine, source.state)

    def facts(self) -> dict[str, Any]:
        """JSON that each checkpoint carries. A resume is refused if any of it has changed.

        Name a fact after the key that decides it. Declare the data here, as in
        `{"data.path": images.fingerprint}`; otherwise the files at data.path are checked.
        """
        return {}

    def save(self) -> dict[str, np.ndarray]:
        """Training state outside the engine."""
        return {}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. The engine's state has been restored already."""
        return None

    def resumed_state(self, checkpoint: Checkpoint) -> Mapping[str, np.ndarray]:
        """The engine's state to resume from, for a task whose settings can add or drop some."""
        return checkpoint.state

    def roll_back(self) -> bool:
        """After an error in `advance`, undo that iteration. Returns whether that was possible.

        Define this only if `save` gives more than a megabyte. Otherwise `fit` copies that state
        before each iteration. `engine.roll_back()` undoes the engine's part.
        """
        return False

    def is_finished(self) -> bool:
        """Whether to end the run early. Asked after each iteration and each evaluation."""
        return False

    def can_pause(self) -> bool:
        """Whether there is time now to log, evaluate or save. If not, what is due waits.

        A signal and the last iteration do not wait.
        """
        return True

    def status(self) -> str:
        """A few words for the progress bar."""
        return ""


def plan_of(task: Task, run: RunConfig) -> Plan:
    """The task's plan, or a new one for a task whose schedules need none."""
    own = getattr(task, "plan", None)
    return own if isinstance(own, Plan) else Plan(run)
