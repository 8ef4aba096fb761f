"""What training shared weights and retraining have in common: batches, solver and scoring."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas.config import RetrainConfig, SearchConfig, TrainConfig
from enas.splits import Part, Splits
from nnabla_core import Momentum, Prefetcher, Scope, UserError, batch_indices, cosine_decay
from nnabla_core.data.batches import mirrored
from nnabla_core.progress import say
from nnabla_core.run.folder import begun_run
from nnabla_core.seeds import random_stream

_S = TypeVar("_S", SearchConfig, RetrainConfig)


def resolved(config: _S, splits: Splits) -> _S:
    """The config with what the data and the run's start decide."""
    if config.data.size < 4 * config.model.stem_stride:
        raise UserError(
            f"The network halves its images twice after the stem: data.size must be at least "
            f"{4 * config.model.stem_stride}, or model.stem_stride lower."
        )
    steps = config.train.schedule_steps
    if steps is None:  # fixed at the start, or a larger run.steps would rewrite the past
        begun = begun_run(config)
        steps = (
            config.run.steps if begun is None else begun.settings(type(config)).train.schedule_steps
        )
        if steps is not None and steps < config.run.steps and not config.train.warm_restarts:
            say(f"The cosine ended at step {steps}, so the run goes on at train.final_rate.")
    channels = splits.train.images.channels
    return config.changed({"train.schedule_steps": steps, "data.channels": channels})


def solver(scope: Scope, train: TrainConfig, sparse: bool = False) -> Momentum:
    def rate(iteration: int) -> float:
        length = train.schedule_steps or 1
        while train.warm_restarts and iteration >= length:
            iteration, length = iteration - length, 2 * length
        return cosine_decay(train.learning_rate, length, train.final_rate)(iteration)

    return Momentum(
        scope,
        rate,
        weight_decay=train.weight_decay,
        clip_norm=train.clip_norm,
        momentum=train.momentum,
        sparse=sparse,
    )


def cross_entropy(logits: nn.Variable, label: nn.Variable) -> nn.Variable:
    return F.mean(F.softmax_cross_entropy(logits, F.reshape(label, (-1, 1))))


def hits(logits: nn.Variable, label: nn.Variable) -> nn.Variable:
    """1 for each example that is classified rightly. A tie is a miss."""
    return 1 - F.top_n_error(logits, F.reshape(label, (-1, 1)))[:, 0]


def training_batches(part: Part, config: _S) -> Prefetcher[dict[str, np.ndarray]]:
    return Prefetcher(partial(_training_batch, part, config.train, config.run.seed))


def _training_batch(
    part: Part, train: TrainConfig, seed: int, iteration: int
) -> dict[str, np.ndarray]:
    batch = part.batch(batch_indices(part.size, train.batch_size, seed, iteration))
    images, random = batch["image"], random_stream(seed, "batch", iteration)
    if train.mirror:
        images = mirrored(images, 0.5, random)
    if train.shift:
        images = shifted(images, train.shift, random)
    if train.cutout:
        images = cut_out(images, train.cutout, random)
    return {**batch, "image": images}


def shifted(images: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """What comes into view repeats the edge."""
    size = images.shape[-1]
    offsets = random.integers(-most, most + 1, (2, len(images), 1))
    rows, columns = np.clip(np.arange(size) + offsets, 0, size - 1)
    images = np.take_along_axis(images, rows[:, None, :, None], 2)
    return np.take_along_axis(images, columns[:, None, None, :], 3)


def cut_out(images: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """DeVries and Taylor 2017. The square is centred anywhere, so it may overhang the edge."""
    size = images.shape[-1]
    offsets = np.arange(size) - random.integers(size, size=(2, len(images), 1)) + side // 2
    rows, columns = (offsets >= 0) & (offsets < side)
    return np.where(rows[:, None, :, None] & columns[:, None, None, :], np.float32(0), images)


def whole_batches(part: Part, count: int, size: int) -> Iterator[tuple[dict[str, np.ndarray], int]]:
    """(a full batch, how many of its rows are new), through the first `count` examples."""
    for start in range(0, count, size):
        yield part.batch(np.arange(start, start + size) % part.size), min(size, count - start)
