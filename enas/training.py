"""What a search and retraining share: schedule, solver, loss and start."""

from __future__ import annotations

import math
from typing import TypeVar

import nnabla as nn
import nnabla.functions as F

from enas.config import RetrainConfig, SearchConfig, TrainConfig
from enas.data import Splits
from nnabla_core import Checkpoint, Engine, Scope, UserError
from nnabla_core.io import say
from nnabla_core.optimizers import Solver
from nnabla_core.run import NamedAxis, Plan, begun_run, transfer_weights

_C = TypeVar("_C", SearchConfig, RetrainConfig)


def completed(config: _C, splits: Splits) -> _C:
    """The config with data.channels and train.schedule_steps filled in."""
    if min(config.data.height, config.data.width) < 4 * config.model.stem_stride:
        raise UserError(
            f"The network halves its images twice after the stem: data.size must be at least "
            f"{4 * config.model.stem_stride}, or model.stem_stride lower."
        )
    steps = config.train.schedule_steps
    begun = begun_run(config)
    if steps is None and begun is not None:  # a larger run.steps does not stretch the cosine
        steps = begun.settings(type(config)).train.schedule_steps
    if config.run.minutes is None:
        steps = steps or config.run.steps
        if steps < config.run.steps and not config.train.warm_restarts:
            say(f"The cosine ends at step {steps}; after it, the run goes on at train.final_rate.")
    channels = splits.train.images.channels
    return config.changed({"train.schedule_steps": steps, "data.channels": channels})


def take_weights(engine: Engine, source: Checkpoint | None, classes: tuple[str, ...]) -> None:
    """Start from the weights of run.init_from, if any. Each logit goes to the class of its name."""
    if source is not None:
        old = source.facts["classes"]
        axes = [
            NamedAxis("classes", "*/logits/affine/W", 1, old, classes),
            NamedAxis("classes", "*/logits/affine/b", 0, old, classes),
        ]
        transfer_weights(engine, source.state, axes, optional=["*/auxiliary/*", "controller/*"])


def schedule_progress(train: TrainConfig, plan: Plan, iteration: int) -> float:
    """How far the first cosine has come, from 0 to 1. In a timed run, it ends with the run."""
    if train.schedule_steps is None:
        return plan.progress(iteration)
    return min(iteration / train.schedule_steps, 1)


def make_solver(scope: Scope, train: TrainConfig, plan: Plan, sparse: bool = False) -> Solver:
    """The optimiser on a cosine schedule, with or without restarts (Loshchilov and Hutter 2017)."""

    def rate(iteration: int) -> float:
        progress = schedule_progress(train, plan, iteration)
        if train.warm_restarts and train.schedule_steps is not None:
            length = train.schedule_steps
            while iteration >= length:
                iteration -= length
                length *= 2
            progress = iteration / length
        height = train.learning_rate - train.final_rate
        return train.final_rate + height * (1 + math.cos(math.pi * progress)) / 2

    return Solver(
        scope,
        rate,
        weight_decay=train.weight_decay,
        clip_norm=train.clip_norm,
        sparse=sparse,
        optimizer=train.optimizer,
    )


def cross_entropy(logits: nn.Variable, label: nn.Variable) -> nn.Variable:
    """The mean loss of logits (N, classes) for labels (N,)."""
    return F.mean(F.softmax_cross_entropy(logits, F.reshape(label, (-1, 1))))


def hits(logits: nn.Variable, label: nn.Variable) -> nn.Variable:
    """1 for each example that is classified rightly. A tie is a miss."""
    return 1 - F.top_n_error(logits, F.reshape(label, (-1, 1)))[:, 0]
