"""The direction command: find the direction in W that turns one kind of image into another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from pydantic import Field

from nnabla_core import (
    Adam,
    Checkpoint,
    Config,
    Engine,
    ImageSet,
    Step,
    UserError,
    batch_indices,
    cosine_decay,
    open_checkpoint,
)
from nnabla_core.config import FullPath, SampleCount
from nnabla_core.data import open_data
from nnabla_core.io import progress, save_arrays, say, to_unit_range
from nnabla_core.run import Inference
from nnabla_gan.commands.common import ToolConfig, check_npz, training_data
from nnabla_gan.model import StyleGan

_BATCH = 32  # of the classifier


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
    count: SampleCount = 2000
    """Samples that the classifier sorts."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.65
    """A sample counts for a class above this probability."""
    classifier_steps: SampleCount = 500
    """Iterations that the classifier trains for."""
    out: FullPath = Path("direction.npz")
    """Holds `direction`: the mean w of the positive samples, less that of the negative."""


def direction(run: str, config: DirectionConfig) -> None:
    """Train a classifier, sort samples with it, and write the difference of their mean w."""
    if config.positive == config.negative:
        raise UserError("positive and negative are the same. Give two classes or two folders.")
    model = config.open(run)
    examples = _examples(open_checkpoint(run, header_only=True), config)
    check_npz(config.out)
    classifier = AttributeClassifier(model.engine, examples, config.classifier_steps, config.seed)
    found = mean_difference(_sorted_samples(model, classifier, config), config)
    save_arrays({"direction": found}, config.out)
    say(f"Wrote {config.out}")


def _sorted_samples(
    model: StyleGan, classifier: AttributeClassifier, config: DirectionConfig
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of w (N, w_size), and whether each is surely positive and surely negative (N, 2)."""
    batches = model.latent_batches(config.count, config.seed, model.batch_size)
    for z in progress(batches, "Sorting samples", math.ceil(config.count / model.batch_size)):
        ws = model.styles(z)
        p = classifier.probabilities(model.render(ws).clip(-1, 1))
        yield ws[:, 0], p[:, :2] > config.confidence


def mean_difference(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], config: DirectionConfig
) -> np.ndarray:
    """The mean w of the positive samples, less that of the negative ones."""
    sums = np.zeros((2, 1))
    counts = np.zeros(2, int)
    for w, confident in batches:
        sums = sums + confident.T @ w
        counts += confident.sum(0)
    for name, count in zip((config.positive, config.negative), counts):
        if not count:
            raise UserError(
                f"None of {config.count} samples is '{name}' with confidence {config.confidence}. "
                "Raise count or classifier_steps, or check that the model makes such images."
            )
        say(f"{count} of {config.count} samples are '{name}'.")
    return (sums[0] / counts[0] - sums[1] / counts[1]).astype(np.float32)


def _examples(checkpoint: Checkpoint, config: DirectionConfig) -> list[ImageSet]:
    """The positive and the negative examples, then the examples of each other class."""
    names = [config.positive, config.negative]
    path = config.data.path
    are_folders = path is None and all(Path(name).expanduser().exists() for name in names)
    trained_on = training_data(checkpoint, Path(names[0]) if are_folders else path)
    whole = {"classes": (), "limit": None, "synthetic": 0}
    data = trained_on.changed({**whole, "skip_unreadable": config.data.skip_unreadable})
    if are_folders:
        return [open_data(data.for_path(name)) for name in names]
    images = open_data(data.for_path(path) if path else data)
    for name in names:
        if name not in images.classes:
            raise UserError(
                f"'{name}' is no class of the data, which has {list(images.classes)}. "
                "Give two of its classes, or two folders that exist and no data.path."
            )
    order = dict.fromkeys([*images.positions_of(names), *range(len(images.classes))])
    return [images.subset(np.flatnonzero(images.labels == label)) for label in order]


class AttributeClassifier:
    """A classifier that trains on one set of images for each class, drawing equally from all."""

    def __init__(self, engine: Engine, examples: Sequence[ImageSet], steps: int, seed: int) -> None:
        self.scope = engine.scope("classifier")
        self.classes = len(examples)
        per_class = max(_BATCH // self.classes, 2)
        labels = np.arange(self.classes).repeat(per_class)[:, None]
        image = nn.Variable((len(labels), *examples[0][0].shape))
        label = nn.Variable(labels.shape)
        # The noise keeps the classifier from relying on texture, which generators get wrong.
        logits = self._logits(image + F.randn(0, 0.1, image.shape))
        loss = F.mean(F.softmax_cross_entropy(logits, label))
        solver = Adam(self.scope, cosine_decay(3e-3, steps))
        update = engine.compile(
            Step("classify", {"image": image, "label": label}, {}, loss, solver)
        )
        for iteration in progress(range(steps), "Training the classifier", steps):
            batch = [
                part[batch_indices(len(part), per_class, seed, iteration)] for part in examples
            ]
            update(iteration, image=to_unit_range(np.concatenate(batch)), label=labels)

        def predict(image: nn.Variable) -> dict[str, nn.Variable]:
            return {"p": F.softmax(self._logits(image), 1)}

        self._predict = Inference(engine, "predict", predict, {"image": image.shape[1:]}, _BATCH)

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """Each class's probability: (N, C, H, W) in [-1, 1] -> (N, classes)."""
        return self._predict(image=images)["p"]

    def _logits(self, x: nn.Variable) -> nn.Variable:
        factor = x.shape[2] // 64
        if factor > 1:
            x = F.average_pooling(x, (factor, factor))
        with self.scope:
            width = 16
            while x.shape[2] > 4:
                x = PF.convolution(x, width, (3, 3), (1, 1), (2, 2), name=f"conv{width}")
                x = F.leaky_relu(x, 0.1)
                width *= 2
            return PF.affine(x, self.classes)
