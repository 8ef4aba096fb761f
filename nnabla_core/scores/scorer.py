"""Score generated images against real ones, on a pretrained network's features."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any, Optional

import numpy as np
from pydantic import Field

from nnabla_core.config import Config, EngineConfig, FullPath, SampleCount, Seed, guessed
from nnabla_core.data.config import ClassName, DataConfig
from nnabla_core.data.images import ImageSet
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.graph.seeds import random_stream
from nnabla_core.io.cache import cache_folder, mark_used, trim_caches
from nnabla_core.io.files import atomically, write_text
from nnabla_core.io.outputs import holds_run
from nnabla_core.io.pictures import to_pixels, to_unit_range
from nnabla_core.io.progress import progress, say, warn
from nnabla_core.io.yaml_text import parse_yaml
from nnabla_core.run.checkpoint import open_checkpoint
from nnabla_core.run.inference import Inference
from nnabla_core.run.task import Evaluation
from nnabla_core.scores.distances import NEIGHBOURS, compare, inception_score
from nnabla_core.scores.networks.network import USUAL_SIZE, FeatureNetwork

_BATCH = 10
_FEATURES_VERSION = 1  # raise it when a network's features change, so that old caches are not used

_FeatureSize = Annotated[int, Field(ge=1, le=4096)]


class Scorer:
    """Compares `count` generated images with as many real ones, or with all if there are fewer.

    The floor is the same comparison for `count` other real images: what a perfect model would get.
    There is one only if so many are left. With `all_real` none are, nor with Inception, as papers
    compare with all the real images. `in_training` lowers the count to leave a floor.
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
        all_real: bool = False,
    ) -> None:
        least_real = (NEIGHBOURS + 1) * (2 if in_training else 1)
        if count <= NEIGHBOURS or len(images) < least_real:
            raise UserError(
                f"Scoring needs a count of at least {NEIGHBOURS + 1}, and {least_real} real "
                f"images; the count is {count}, and there are {len(images)}."
            )
        engine = like.sibling()
        engine.detach_variables()  # nobody edits these weights
        self.network = FeatureNetwork(model, size, engine.scope("features"))
        self.images = images
        self.seed = seed
        self._is_fid = self.network.family == "inception" and not in_training
        self.count = min(count, len(images) // 2) if in_training else count
        if self.count < count:
            warn(f"Scoring {self.count} images, not {count}: the floor needs twice the count.")
        order = random_stream(seed, "scored images").permutation(len(images))
        self.compared = np.resize(order, self.count)
        """For each generated image, the real one whose class it should have."""
        real_count = len(order) if self._is_fid or all_real else self.count
        self._reference = np.sort(order[:real_count])
        self._others = np.sort(order[real_count : real_count + self.count])
        self._engine = engine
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
        return compare(self._real, self._generated_features(batches))

    @cached_property
    def floor(self) -> dict[str, float] | None:
        """The scores of other real images, if there are enough to spare."""
        if len(self._others) < self.count:
            return None
        return compare(self._real, self._real_features(self._others))

    def evaluation(self, base: Evaluation, batches: Iterable[np.ndarray]) -> Evaluation:
        """A training run's evaluation with these scores added. The lowest Fréchet is the best."""
        scores = self.score(batches)
        curves = {f"{name}/generated": value for name, value in scores.items()}
        curves.update({f"{name}/floor": value for name, value in (self.floor or {}).items()})
        return replace(base, scores={**base.scores, **curves}, merit=-scores["frechet"])

    def record(self, batches: Iterable[np.ndarray]) -> dict[str, Any]:
        """The scores, with all that is needed to repeat them or to compare them fairly."""
        features = self._generated_features(batches)
        scores = compare(self._real, features)
        if self._is_fid:
            mean, spread = inception_score(features, self.network.weights["fc.weight"])
            usual = {"fid": scores.pop("frechet"), "kid": scores.pop("kernel")}
            scores = {**usual, "inception_score": mean, "inception_score_std": spread, **scores}
        return {
            "scores": scores,
            "floor": self.floor,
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
        """The features of these real images, from the cache."""
        images = self.images
        source = (_FEATURES_VERSION, images.fingerprint, images.shape, self._engine.description)
        digest = hashlib.sha256(f"{source} {self.network.fingerprint}".encode() + chosen.tobytes())
        path = cache_folder("features") / digest.hexdigest()
        shape = (len(chosen), self._width)
        if not path.is_file() or path.stat().st_size != 4 * shape[0] * shape[1]:
            trim_caches()
            with atomically(path, protect=False) as partial, partial.open("wb") as file:
                self._write_features((images[index] for index in chosen), len(chosen), file)
        mark_used(path)
        return np.memmap(path, np.float32, "r", shape=shape)

    def _generated_features(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        images = (image for batch in batches for image in batch)
        with tempfile.TemporaryFile(dir=cache_folder("features")) as file:
            self._write_features(images, self.count, file)
            return np.memmap(file, np.float32, "r").reshape(-1, self._width)

    def _write_features(self, images: Iterable[np.ndarray], count: int, file: IO[bytes]) -> None:
        stream = progress(images, "Scoring", count)
        while batch := list(islice(stream, _BATCH)):
            file.write(self._extract(image=to_unit_range(np.stack(batch)))["features"].tobytes())
        file.flush()

    @cached_property
    def _width(self) -> int:
        return self._extract(image=np.empty((0, *self.images.shape[1:])))["features"].shape[1]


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
    feature_size: _FeatureSize = USUAL_SIZE
    """Images are resized to this for the feature network."""


class ScoredData(Config):
    """The real images that an `evaluate` command compares with."""

    path: Optional[FullPath] = None
    """Other real images, or a run that stands for its own. By default, those of the training."""
    classes: Optional[tuple[ClassName, ...]] = None
    """Compare with all the images of these classes. [] means every class."""
    split: Optional[str] = None
    """Compare with all the images of this split, such as test."""

    def applied_to(self, trained_on: DataConfig) -> DataConfig:
        """The data section that opens those images as the training opened its own."""
        if self.path is not None and holds_run(self.path):
            shape = {"size": trained_on.size, "channels": trained_on.channels}
            others = training_images(self.path).changed(shape)
            return self.changed({"path": None}).applied_to(others)
        if self.path is None and self.classes is None and self.split is None:
            return trained_on
        data = trained_on if self.path is None else trained_on.for_path(self.path)
        changes: dict[str, Any] = {"limit": None, "synthetic": 0, "split": self.split or data.split}
        if self.path is not None or self.classes is not None:
            changes["classes"] = self.classes or ()
        return data.changed(changes)


def training_images(run: Path) -> DataConfig:
    """The data section of a run of any kind."""
    checkpoint = open_checkpoint(run, header_only=True)
    if " images, " not in checkpoint.facts.get("data.path", ""):  # as in a fingerprint of pictures
        raise UserError(f"{run} was trained on no pictures here. Give the real pictures instead.")
    stored = guessed(parse_yaml(checkpoint.config, str(run)))["data"]
    return DataConfig().changed(
        {key: stored[key] for key in stored.keys() & DataConfig.model_fields}
    )


class ScoreConfig(EngineConfig):
    """The keys that every `evaluate` command of an image model has."""

    count: SampleCount = 1000
    """Generated images, and real ones (FID takes all). Compare scores only at equal counts."""
    seed: Seed = 0
    """Decides the samples, and which real images are used."""
    features: str = "facebook/dinov2-small"
    """The feature network: a Hugging Face name, a folder, or for FID the Inception .pth file."""
    feature_size: _FeatureSize = USUAL_SIZE
    """Images are resized to this for the feature network."""
    data: ScoredData = ScoredData()
    out: Optional[FullPath] = None
    """Also write the scores, and how they were made, to this JSON file."""


def model_record(source: str, step: int | None) -> dict[str, Any]:
    """What a record of scores says of its model. A published model has no step."""
    path = Path(source).expanduser()
    if step is None:
        return {"model": source, "checkpoint": None, "step": None}
    path = path.resolve()
    checkpoint = path / "checkpoints" / f"step-{step:08d}.h5" if path.is_dir() else path
    run = next(filter(holds_run, list(checkpoint.parents)[:2]), path)
    return {"model": str(run), "checkpoint": str(checkpoint), "step": step}


def publish(record: Mapping[str, Any], out: Path | None) -> None:
    """Print a record of scores as JSON, and write it to `out` if that is given."""
    text = json.dumps(record, indent=2)
    say(text)
    if out is not None:
        write_text(out, text + "\n")
