"""What `fit` asks of the thing that it trains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from nnabla_core.engine.engine import Engine
from nnabla_core.run.checkpoint import Checkpoint
from nnabla_core.run.results import Table


@dataclass(frozen=True)
class Evaluation:
    scores: Mapping[str, float] = field(default_factory=dict)
    pictures: Mapping[str, np.ndarray] = field(default_factory=dict)
    """uint8 (H, W, C) becomes a PNG in samples/, and (frames, H, W, C) a GIF."""
    merit: float | None = None
    """If given, the weights with the highest merit so far are kept as best.h5."""
    tables: Sequence[Table] = ()
    """Shown at the top of the report."""


class Task(Protocol):
    """Name this as a base class to get the defaults; only `engine` and `advance` are required.

    Compile every training step in the constructor, so that all state exists before a resume.
    """

    engine: Engine

    def advance(self, iteration: int) -> Mapping[str, Any]:
        """Run one iteration, counted from 0. The latest value of each scalar is logged."""
        raise NotImplementedError

    def evaluate(self, step: int) -> Evaluation:
        """Look at the model after `step` iterations, changing nothing that affects training."""
        return Evaluation()

    def start(self, source: Checkpoint | None) -> None:
        """Prepare a new run. `source` is the checkpoint that run.init_from names."""
        if source is not None:
            for scope in self.engine.scopes():
                self.engine.write(source.weights(scope.name), scope)

    def facts(self) -> dict[str, Any]:
        """JSON that each checkpoint carries. A resume is refused if any of it has changed.

        Name a fact after the key that decides it, such as data.path for the data's fingerprint.
        """
        return {}

    def save(self) -> dict[str, np.ndarray]:
        """Training state outside the engine."""
        return {}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave. The engine's state has been restored already."""
        return None
