"""Score generated images against real ones, on a pretrained network's features."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Optional

import numpy as np

from nnabla_core.config import Config, Count, EngineConfig, FullPath, SampleCount, Seed
from nnabla_core.data.config import ClassName, DataConfig
from nnabla_core.data.images import ImageSet
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.graph.seeds import random_stream
from nnabla_core.io.files import write_text
from nnabla_core.io.pictures import to_pixels, to_unit_range
from nnabla_core.io.progress import progress, say, warn
from nnabla_core.run.inference import Inference
from nnabla_core.run.task import Evaluation
from nnabla_core.scores.distances import NEIGHBOURS, compare
from nnabla_core.scores.networks.network import USUAL_SIZE, FeatureNetwork

_BATCH = 10


class Scorer:
    """Compares `count` generated images with as many real ones.

    The floor is the same comparison for `count` other real images: what a perfect model would get.
    With Inception, papers compare with all the real images instead, which leaves none for a floor.
    The scorer does the same, unless `in_training`.
    """

    def __init__(
        self,
        images: ImageSet,
        model: str,
        size: int,
        count: int,
        seed: int,
        like: Engine,
        in_training: bool = False,
    ) -> None:
        if min(count, len(images) // 2) <= NEIGHBOURS:
            raise UserError(
                f"Scoring needs a count of at least {NEIGHBOURS + 1} and twice as many real "
                f"images; the count is {count}, and there are {len(images)}."
            )
        engine = like.sibling()
        engine.detach_variables()  # nobody edits these weights
        self.network = FeatureNetwork(model, size, engine.scope("features"))
        self.images = images
        self.seed = seed
        self._is_fid = self.network.family == "inception" and not in_training
        self.count = count if self._is_fid else min(count, len(images) // 2)
        if self.count < count:
            warn(f"Scoring {self.count} images, not {count}: the floor needs twice the count.")
        order = random_stream(seed, "scored images").permutation(len(images))
        self.compared = np.resize(order, self.count)
        """For each generated image, the real one whose class it should have."""
        self._reference = order if self._is_fid else self.compared
        self._others = order[self.count : 2 * self.count]
        self._extract = Inference(
            engine,
            "features",
            lambda image: {"features": self.network.embedding(image)},
            {"image": images.shape[1:]},
            _BATCH,
        )

    def labels(self, classes: Iterable[str]) -> list[str] | None:
        """The compared images' classes, if a model with these classes can match them."""
        return class_names(self.images, self.compared, classes)

    def score(self, batches: Iterable[np.ndarray]) -> dict[str, float]:
        """`batches` hold `count` images in all, as uint8 (N, C, H, W)."""
        images = (image for batch in batches for image in batch)
        return compare(self._real, self._features(images, self.count))

    @cached_property
    def floor(self) -> dict[str, float]:
        """The scores of other real images."""
        return compare(self._real, self._real_features(self._others))

    def evaluation(self, base: Evaluation, batches: Iterable[np.ndarray]) -> Evaluation:
        """A training run's evaluation with these scores added. The lowest Fréchet is the best."""
        scores = self.score(batches)
        curves = {f"{name}/generated": value for name, value in scores.items()}
        curves.update({f"{name}/floor": value for name, value in self.floor.items()})
        return replace(base, scores={**base.scores, **curves}, merit=-scores["frechet"])

    def record(self, batches: Iterable[np.ndarray]) -> dict[str, Any]:
        """The scores, with all that is needed to repeat them or to compare them fairly."""
        scores = self.score(batches)
        if self._is_fid:
            scores = {"fid": scores.pop("frechet"), "kid": scores.pop("kernel"), **scores}
        return {
            "scores": scores,
            "floor": None if self._is_fid else self.floor,
            "extractor": self.network.model,
            "feature_size": self.network.size,
            "resize_filter": self.network.resize_filter,
            "real_count": len(self._reference),
            "generated_count": self.count,
            "seed": self.seed,
            "data": self.images.fingerprint,
        }

    @cached_property
    def _real(self) -> np.ndarray:
        return self._real_features(self._reference)

    def _real_features(self, chosen: np.ndarray) -> np.ndarray:
        return self._features((self.images[index] for index in chosen), len(chosen))

    def _features(self, images: Iterable[np.ndarray], count: int) -> np.ndarray:
        stream = progress(images, "Scoring", count)
        parts = []
        while batch := list(islice(stream, _BATCH)):
            parts.append(self._extract(image=to_unit_range(np.stack(batch)))["features"])
        return np.concatenate(parts)


def class_names(images: ImageSet, chosen: np.ndarray, classes: Iterable[str]) -> list[str] | None:
    """The classes of the chosen images, or None if a model with `classes` cannot match them."""
    if images.labels is None or not set(images.classes) <= set(classes):
        return None
    return [images.classes[label] for label in images.labels[chosen]]


def as_stored(images: np.ndarray) -> np.ndarray:
    """A network's output as a data set would hold it: uint8 (N, C, H, W)."""
    return np.moveaxis(to_pixels(images), -1, 1)


class TrainingScores(Config):
    """The keys that a trainer's eval section needs for a Scorer."""

    features: Optional[str] = None
    """A feature network, such as facebook/dinov2-small: adds its scores, and keeps best.h5."""
    feature_size: Count = USUAL_SIZE
    """Images are resized to this for the feature network."""


class ScoredData(Config):
    """The real images that an `evaluate` command compares with."""

    path: Optional[FullPath] = None
    """Other real images to compare with, all of them. By default, those of the training."""
    classes: Optional[tuple[ClassName, ...]] = None
    """Compare with all the images of these classes. [] means every class."""
    split: Optional[str] = None
    """Compare with all the images of this split, such as test."""

    def applied_to(self, trained_on: DataConfig) -> DataConfig:
        """The data section that opens those images as the training opened its own."""
        if self.path is None and self.classes is None and self.split is None:
            return trained_on
        data = trained_on if self.path is None else trained_on.for_path(self.path)
        changes: dict[str, Any] = {"limit": None, "synthetic": 0, "split": self.split or data.split}
        if self.path is not None or self.classes is not None:
            changes["classes"] = self.classes or ()
        return data.changed(changes)


class ScoreConfig(EngineConfig):
    """The keys that every `evaluate` command of an image model has."""

    count: SampleCount = 1000
    """Generated images, and real ones (FID takes all). Compare scores only at equal counts."""
    seed: Seed = 0
    """Decides the samples, and which real images are used."""
    features: str = "facebook/dinov2-small"
    """The feature network: a Hugging Face name, a folder, or for FID the Inception file."""
    feature_size: Count = USUAL_SIZE
    """Images are resized to this for the feature network."""
    data: ScoredData = ScoredData()
    out: Optional[FullPath] = None
    """Also write the scores, and how they were made, to this JSON file."""


def publish(record: Mapping[str, Any], out: Path | None) -> None:
    """Print a record of scores as JSON, and write it to `out` if that is given."""
    text = json.dumps(record, indent=2)
    say(text)
    if out is not None:
        write_text(out, text + "\n")
