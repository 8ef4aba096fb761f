"""What a run shows and scores while it trains."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from diffusion.config import EvalConfig
from diffusion.data import Examples
from diffusion.model import Diffusion
from diffusion.reading import LATEST
from diffusion.recipe import Recipe
from diffusion.sampling.options import SampleOptions, make_plan
from diffusion.sampling.plots import scatter, sheet
from nnabla_core import Engine, Evaluation, ImageSet, UserError, batch_indices
from nnabla_core.conditions import shown_examples
from nnabla_core.data import random_stream
from nnabla_core.io import Picture, grid, to_pixels, warn
from nnabla_core.scores import ImageEvaluator, sliced_wasserstein

Weights = tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]]
"""The values of the network's variables, and of any autoencoder's."""

_PIXEL_STEP = 1 / 127.5


class Evaluator:
    """Samples a run's weights, always from the same noise, and compares that with real examples."""

    def __init__(
        self, examples: Examples, recipe: Recipe, config: EvalConfig, engine: Engine
    ) -> None:
        self.examples = examples
        self.recipe = recipe
        self.config = config
        self.training_engine = engine
        self.options: dict[str, Any] = {"sampler": config.sampler, "steps": config.steps}

        # Refuse bad settings now, and not at the first evaluation.
        process = recipe.make_process()
        try:
            make_plan(SampleOptions(**self.options), process, recipe.clip)
        except UserError as error:
            is_about_a_key = str(error).startswith(("sampler", "steps"))
            raise UserError(f"eval.{error}" if is_about_a_key else f"eval: {error}") from None
        has_likelihood = process.has_likelihood and recipe.make_autoencoder().is_identity
        if config.likelihood and not has_likelihood:
            raise UserError(
                "eval.likelihood needs am or dsm on the generation path, or a flow that predicts "
                "the velocity, and no autoencoder. Set it to 0."
            )

        self.image_scores = None
        if isinstance(examples.values, ImageSet):
            may_copy = bool(examples.conditions) or process.restoration is not None
            self.image_scores = ImageEvaluator(
                examples.values, config, engine, recipe.classes, may_copy=may_copy
            )
        elif config.features is not None:
            raise UserError("eval.features scores images, and this run trains on points.")

    @cached_property
    def model(self) -> Diffusion:
        """The model on an engine of its own, so that the loop's state is in no checkpoint."""
        engine = self.training_engine.sibling()
        return Diffusion(engine, self.recipe.make_network(engine.scope(LATEST)), self.recipe)

    def __call__(self, weights: Weights) -> Evaluation:
        real, fake, pictures = self._sample(weights, self._chosen(self.config.samples))
        if self.image_scores is None:
            distance = sliced_wasserstein([real[:, None, None]], [fake[:, None, None]])
            evaluation = Evaluation({"swd": distance}, pictures)
        else:
            evaluation = self.image_scores.evaluate(self._generate, pictures, generated=[fake])

        scores = dict(evaluation.scores)
        if self.model.process.restoration is not None:
            scores["rmse"] = float(np.sqrt(np.mean((fake - real) ** 2)))
        if self.config.likelihood:
            scores.update(self._likelihood())
        return replace(evaluation, scores=scores)

    def preview(self, weights: Weights) -> dict[str, Picture]:
        """The pictures of an evaluation, from no more samples than they show."""
        chosen = self._chosen(self.config.samples)
        shown = chosen[: self.config.grid] if self.examples.are_images else chosen
        _, _, pictures = self._sample(weights, shown)
        return pictures if self.image_scores is None else self.image_scores.preview(pictures)

    def _sample(
        self, weights: Weights, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Picture]]:
        """(the chosen real examples; a sample for each; their pictures)."""
        codec = self.model.codec
        self.model.take_weights(*weights)
        real = self.examples[chosen]
        labels = self._labels(chosen)
        fake = np.concatenate(list(self._generate(chosen, labels)))
        if not np.isfinite(fake).all():
            warn("Some samples are not finite. Try more eval.steps, or a lower learning rate.")
        if not self.examples.are_images:
            return real, fake, {"generated": scatter(fake, real)}
        fake = fake.clip(-1, 1)
        pictures = {"generated": self._picture(real, fake, labels)}
        if self.examples.conditions:
            pictures["conditions"] = self._condition_sheet()
        if codec is not None:  # no sample can be sharper than these
            rebuilt = codec.decode(codec.encode(real))
            pictures["reconstructed"] = self._picture(real, rebuilt, labels)
        return real, fake, pictures

    def _chosen(self, count: int) -> np.ndarray:
        """The same real examples at each evaluation, which `image_scores` compares too."""
        return batch_indices(len(self.examples), count, seed=0, iteration=0)

    def _labels(self, chosen: np.ndarray) -> np.ndarray | None:
        if not self.recipe.classes or self.examples.labels is None:
            return None
        return np.array(self.recipe.classes)[self.examples.labels[chosen]]

    def _generate(self, chosen: np.ndarray, labels: Any) -> Iterator[np.ndarray]:
        """A sample for each of these real examples, which a restoring model restores."""
        images = None if self.model.process.restoration is None else self.examples[chosen]
        options = {**self.options, **self.examples.conditions_of(chosen)}
        for trace in self.model.traces(len(chosen), labels=labels, images=images, **options):
            yield trace.samples

    def _condition_sheet(self) -> Picture:
        """A line for each held-out example: its conditions, two samples and its real picture."""
        shown = shown_examples(len(self.examples))
        twice = np.tile(shown, 2)
        labels = self._labels(twice)
        samples = np.split(np.concatenate(list(self._generate(twice, labels))), 2)
        columns: dict[str, Any] = {} if labels is None else {"class": labels[: len(shown)].tolist()}
        for condition, rows in self.examples.conditions.items():
            columns[condition.name] = list(map(condition.shown, rows[shown], shown))
        for name, images in zip(("sample", "another", "real"), (*samples, self.examples[shown])):
            columns[name] = np.moveaxis(to_pixels(images), -1, 1)
        return sheet(columns)

    def _picture(self, real: np.ndarray, fake: np.ndarray, labels: np.ndarray | None) -> Picture:
        """Samples sorted by class, or triples of a degraded image, its restoration and itself."""
        count = min(self.config.grid, len(fake))
        restoration = self.model.process.restoration
        if restoration is None:
            order = list(range(count))
            if labels is not None:
                order.sort(key=lambda index: self.recipe.classes.index(labels[index]))
            return grid(to_pixels(fake[order]))
        triples = np.stack([restoration.shown(real), fake, real], axis=1)[: math.ceil(count / 3)]
        columns = 3 * math.ceil(math.sqrt(len(triples) / 3))
        return grid(to_pixels(np.concatenate(triples)), columns)

    def _likelihood(self) -> dict[str, float]:
        chosen = self._chosen(self.config.likelihood)
        x = self.examples[chosen]
        labels = self._labels(chosen)
        given: dict[str, Any] = self.examples.conditions_of(chosen)
        if not self.examples.are_images:
            return {"nll": -self.model.log_likelihood(x, labels).mean()}
        # Pixels are discrete: spread each over its bin.
        x = x + random_stream(0, "dequantise").uniform(-0.5, 0.5, x.shape) * _PIXEL_STEP
        nats = -self.model.log_likelihood(x, labels, **given).mean() / x[0].size
        nats -= math.log(_PIXEL_STEP)
        return {"bits_per_dimension": nats / math.log(2)}
