"""Find the direction in W that turns one kind of image into another."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Optional

import numpy as np
from pydantic import Field

from nnabla_core import Config, DataConfig, ImageSet, UserError, open_checkpoint
from nnabla_core.config.models import Count, FullPath
from nnabla_core.data.images import open_data
from nnabla_core.files import save_arrays
from nnabla_core.progress import progress, say
from nnabla_gan.config import GanConfig
from nnabla_gan.model import StyleGan
from nnabla_gan.tools.classifier import Classifier
from nnabla_gan.tools.common import ToolConfig, check_out, load_arrays


class LabelledData(Config):
    path: Optional[FullPath] = None
    """The labelled images that have those classes; by default the training data."""
    skip_unreadable: bool = False
    """Leave out files that cannot be decoded, instead of stopping."""


class DirectionConfig(ToolConfig):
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
    check_out(config.out, ".npz")
    if config.positive == config.negative:
        raise UserError("positive and negative are the same. Give two classes or two folders.")
    model = config.open(run)
    examples = _examples(open_checkpoint(run, header_only=True).settings(GanConfig).data, config)
    classifier = Classifier(model.engine, examples, config.classifier_steps, config.seed)
    z = model.latents(config.count, config.seed)
    batches = progress(model.batches(z), "Sorting samples", -(-config.count // model.batch_size))
    p = np.concatenate([classifier.probabilities(batch.clip(-1, 1)) for batch in batches])
    found = mean_difference(model.styles(z)[:, 0], p[:, :2] > config.confidence, config)
    save_arrays({"direction": found}, config.out)
    say(f"Wrote {config.out}")


def mean_difference(w: np.ndarray, confident: np.ndarray, config: DirectionConfig) -> np.ndarray:
    """`confident` is (N, 2): whether each sample is surely positive, and surely negative."""
    for name, count in zip((config.positive, config.negative), confident.sum(0)):
        if not count:
            raise UserError(
                f"None of {len(w)} samples is '{name}' with confidence {config.confidence}. "
                "Raise count or classifier_steps, or check that the model makes such images."
            )
        say(f"{count} of {len(w)} samples are '{name}'.")
    return w[confident[:, 0]].mean(0) - w[confident[:, 1]].mean(0)


def load_direction(path: Path, model: StyleGan) -> np.ndarray:
    return load_arrays(path, {"direction": (model.latent_size,)}, "direction")[0]


def _examples(trained_on: DataConfig, config: DirectionConfig) -> list[ImageSet]:
    """The positive and the negative examples, then those of each other class."""
    names = config.positive, config.negative
    whole = {"classes": (), "limit": None, "synthetic": 0}
    data = trained_on.changed({**whole, "skip_unreadable": config.data.skip_unreadable})
    if all(Path(name).expanduser().exists() for name in names):
        return [open_data(data.changed({"path": name})) for name in names]
    images = open_data(data.changed({"path": config.data.path or data.path}))
    if unknown := [name for name in names if name not in images.classes]:
        raise UserError(
            f"'{unknown[0]}' is no class of the data, which has {list(images.classes)}. "
            "Give two of its classes, or two folders that exist."
        )
    order = dict.fromkeys([*images.positions_of(names), *range(len(images.classes))])
    return [images.subset(np.flatnonzero(images.labels == label)) for label in order]
