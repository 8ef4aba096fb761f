"""The direction command: find the direction in W that turns one kind of image into another."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Optional

import numpy as np
from pydantic import Field

from nnabla_core import Config, DataConfig, ImageSet, UserError, open_checkpoint
from nnabla_core.config import Count, FullPath
from nnabla_core.data import open_data
from nnabla_core.io import progress, save_arrays, say
from nnabla_gan.commands.common import ToolConfig, check_out
from nnabla_gan.config import GanConfig
from nnabla_gan.tools.classifier import Classifier
from nnabla_gan.unused_keys import warn_unused


class LabelledData(Config):
    """Where the examples of the two classes come from."""

    path: Optional[FullPath] = None
    """The labelled images that have those classes; by default the training data."""
    skip_unreadable: bool = False
    """Leave out files that cannot be decoded, instead of stopping."""


class DirectionConfig(ToolConfig):
    """The keys of the direction command."""

    positive: str
    """What the direction leads to: a folder of examples, or a class of the labelled data."""
    negative: str
    """What it leads away from, given in the same way."""
    data: LabelledData = LabelledData()
    count: Count = 2000
    """Samples that the classifier sorts."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.65
    """A sample counts for a class above this probability."""
    classifier_steps: Count = 500
    """Iterations that the classifier trains for."""
    out: FullPath = Path("direction.npz")
    """Holds `direction`: the mean w of the positive samples, less that of the negative."""


def direction(run: str, config: DirectionConfig) -> None:
    """Train a classifier, sort samples with it, and write the difference of their mean w."""
    if config.positive == config.negative:
        raise UserError("positive and negative are the same. Give two classes or two folders.")
    model = config.open(run)
    examples = _examples(open_checkpoint(run, header_only=True).settings(GanConfig).data, config)
    check_out(config.out, ".npz")
    classifier = Classifier(model.engine, examples, config.classifier_steps, config.seed)
    z = model.latents(config.count, config.seed)
    batches = progress(model.batches(z), "Sorting samples", math.ceil(len(z) / model.batch_size))
    p = np.concatenate([classifier.probabilities(batch.clip(-1, 1)) for batch in batches])
    found = mean_difference(model.styles(z)[:, 0], p[:, :2] > config.confidence, config)
    save_arrays({"direction": found}, config.out)
    say(f"Wrote {config.out}")


def mean_difference(w: np.ndarray, confident: np.ndarray, config: DirectionConfig) -> np.ndarray:
    """The mean w of the positive samples, less that of the negative ones.

    `confident` is (N, 2): whether each sample is surely positive, and surely negative.
    """
    for name, count in zip((config.positive, config.negative), confident.sum(0)):
        if not count:
            raise UserError(
                f"None of {len(w)} samples is '{name}' with confidence {config.confidence}. "
                "Raise count or classifier_steps, or check that the model makes such images."
            )
        say(f"{count} of {len(w)} samples are '{name}'.")
    return w[confident[:, 0]].mean(0) - w[confident[:, 1]].mean(0)


def _examples(trained_on: DataConfig, config: DirectionConfig) -> list[ImageSet]:
    """The positive and the negative examples, then those of each other class."""
    names = [config.positive, config.negative]
    whole = {"classes": (), "limit": None, "synthetic": 0}
    data = trained_on.changed({**whole, "skip_unreadable": config.data.skip_unreadable})
    if all(Path(name).expanduser().exists() for name in names):
        warn_unused(config, ["data.path"], "when positive and negative are folders")
        return [open_data(data.for_path(name)) for name in names]
    images = open_data(data.for_path(config.data.path) if config.data.path else data)
    for name in names:
        if name not in images.classes:
            raise UserError(
                f"'{name}' is no class of the data, which has {list(images.classes)}. "
                "Give two of its classes, or two folders that exist."
            )
    order = dict.fromkeys([*images.positions_of(names), *range(len(images.classes))])
    return [images.subset(np.flatnonzero(images.labels == label)) for label in order]
