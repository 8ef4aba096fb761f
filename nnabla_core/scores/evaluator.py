"""Score an image model's samples while it trains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Annotated, Callable, ClassVar, Optional

import numpy as np
from pydantic import Field

from nnabla_core.config import SampleCount
from nnabla_core.data.batches import batch_indices
from nnabla_core.data.images import ImageSet
from nnabla_core.engine.engine import Engine
from nnabla_core.io.pictures import Picture, grid, to_pixels, to_unit_range
from nnabla_core.run.task import Evaluation
from nnabla_core.scores.advice import advise
from nnabla_core.scores.neighbours import MOST_COMPARED, Neighbours
from nnabla_core.scores.scorer import Scorer, TrainingScores, as_stored, class_names
from nnabla_core.scores.swd import patch_descriptors, sliced_wasserstein

Generate = Callable[[np.ndarray, Optional[list[str]]], Iterable[np.ndarray]]
"""(indices of real images, their class names or None) -> batches of as many generated images."""


class ImageEvalConfig(TrainingScores):
    """The keys of an `ImageEvaluator`, as a base class of a trainer's eval section."""

    not_scored: ClassVar[tuple[str, ...]] = ("grid",)
    """Keys that alter no score. After a change to any other, best.h5 is not replaced."""
    remedies: ClassVar[Mapping[str, str]] = {}
    """The trainer's own advice for a run that is memorising, collapsed, stalled or worse."""

    samples: SampleCount = 1000
    """Generated examples that the scores compare with as many real ones."""
    grid: Annotated[int, Field(ge=1, le=1024)] = 100
    """Images in the picture of each evaluation, always from the same noise."""


class ImageEvaluator:
    """Compares generated images with the same real ones at each evaluation of a run.

    Generated images are float (N, C, H, W), about [-1, 1]. `classes` are the model's.
    They arrive in batches of `batch_size`, by default all at once. They `may_copy` if each is made
    from a real image's conditions.
    """

    def __init__(
        self,
        images: ImageSet,
        config: ImageEvalConfig,
        engine: Engine,
        classes: Sequence[str] = (),
        batch_size: int | None = None,
        may_copy: bool = False,
    ) -> None:
        self.compared = batch_indices(len(images), config.samples, seed=0, iteration=0)
        self.labels = class_names(images, self.compared, classes)
        self._images = images
        self._config = config
        self._classes = classes
        self._batch_size = batch_size or config.samples
        self._advise = partial(advise, config.remedies, samples=config.samples, may_copy=may_copy)
        self._scorer = None
        if config.features is not None:
            self._scorer = Scorer(
                images,
                config.features,
                config.feature_size,
                config.samples,
                seed=0,
                like=engine,
                in_training=True,
            )

    def evaluate(
        self,
        generate: Generate,
        pictures: Mapping[str, np.ndarray],
        generated: Iterable[np.ndarray] | None = None,
    ) -> Evaluation:
        """The scores, with their floors, the nearest training pictures and advice.

        Give `generated` if you already have the result of `generate(compared, labels)`.
        """
        if generated is None:
            generated = generate(self.compared, self.labels)
        kept: list[np.ndarray] = []
        descriptors = patch_descriptors(_keeping_some(generated, kept))
        nearness = self._neighbours.compare(np.stack(kept))
        scores = {
            "swd": sliced_wasserstein(self._real_descriptors, descriptors),
            "swd/floor": self._floor,
            "copies": nearness.copies,
            "variety": nearness.variety,
        }
        evaluation = Evaluation(
            scores,
            {**pictures, "nearest": nearness.picture},
            real=self._real_picture,
            advice=partial(self._advise, coverage=nearness.coverage),
        )
        if self._scorer is None:
            return evaluation
        batches = generate(self._scorer.compared, self._scorer.labels(self._classes))
        return self._scorer.evaluation(evaluation, map(as_stored, batches))

    def preview(self, pictures: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """These pictures and a grid of real ones, as `Task.preview` returns them."""
        return {**pictures, "real": self._real_picture}

    @cached_property
    def _real_picture(self) -> Picture:
        images = self._images
        chosen = batch_indices(len(images), self._config.grid, seed=0, iteration=0)
        if self.labels is not None and images.labels is not None:
            chosen = chosen[np.argsort(images.labels[chosen], kind="stable")]
        return grid(np.moveaxis(images[chosen], 1, -1))

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._images)

    @cached_property
    def _real_descriptors(self) -> list[np.ndarray]:
        return self._descriptors_of(self.compared)

    @cached_property
    def _floor(self) -> float:
        others = batch_indices(len(self._images), len(self.compared), seed=0, iteration=1)
        return sliced_wasserstein(self._real_descriptors, self._descriptors_of(others))

    def _descriptors_of(self, chosen: np.ndarray) -> list[np.ndarray]:
        """In batches like the generated ones, so that both take patches from the same places."""
        size = self._batch_size
        parts = np.split(chosen, range(size, len(chosen), size))
        return patch_descriptors(to_unit_range(self._images[part]) for part in parts)


def _keeping_some(batches: Iterable[np.ndarray], kept: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The batches, clipped. The pixels of the first few go into `kept`."""
    for batch in batches:
        kept.extend(to_pixels(batch[: MOST_COMPARED - len(kept)]))
        yield batch.clip(-1, 1)
