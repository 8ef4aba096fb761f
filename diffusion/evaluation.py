"""What a run shows and scores while it trains."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from diffusion.config import EvalConfig
from diffusion.drawing import scatter
from diffusion.examples import Examples
from diffusion.model import Diffusion
from diffusion.processes.settings import SolverConfig
from diffusion.recipe import Recipe
from diffusion.scoring import samples_to_score
from nnabla_core import Engine, Evaluation, ImageSet, UserError, batch_indices
from nnabla_core.metrics.scorer import Scorer
from nnabla_core.metrics.swd import patch_descriptors, sliced_wasserstein
from nnabla_core.pictures import grid, to_pixels
from nnabla_core.progress import warn
from nnabla_core.seeds import random_stream


class Evaluator:
    def __init__(
        self, examples: Examples, recipe: Recipe, config: EvalConfig, trainer: Engine
    ) -> None:
        self.examples, self.recipe, self.config, self.trainer = examples, recipe, config, trainer
        self.solver = config.model_dump(include={"sampler", "steps"})
        try:
            recipe.make_process().table(SolverConfig(**self.solver))  # fail now, not an hour in
        except UserError as error:
            raise UserError(f"eval.{error}") from None
        self.scorer = None
        if config.features is not None:
            if not isinstance(images := examples.values, ImageSet):
                raise UserError("eval.features scores images, and this run trains on points.")
            size, count = config.feature_size, config.samples
            self.scorer = Scorer(images, config.features, size, count, seed=0, like=trainer)

    @cached_property
    def model(self) -> Diffusion:
        """On an engine of its own, so that the sample loop's state is in no checkpoint."""
        engine = self.trainer.another()
        return Diffusion(engine, self.recipe.make_network(engine.scope("network")), self.recipe)

    def __call__(self, weights: Mapping[str, np.ndarray]) -> Evaluation:
        model = self.model
        model.engine.write(weights, model.network.scope)
        real, labels = self._real(self.config.samples)
        images = real if model.process.path.restores else None
        fake = model.sample(len(real), labels=labels, images=images, **self.solver)
        if not np.isfinite(fake).all():
            warn("Some samples are not finite. Try more eval.steps, or a lower learning rate.")
        if self.examples.are_images:
            fake = fake.clip(-1, 1)
            picture = self._picture(real, fake, labels)
            descriptors = [patch_descriptors([both]) for both in (real, fake)]
        else:
            picture = scatter(fake, real)
            descriptors = [[both[:, None, None]] for both in (real, fake)]
        scores = {"swd": sliced_wasserstein(*descriptors)}
        if images is not None:
            scores["rmse"] = float(np.sqrt(np.mean((fake - real) ** 2)))
        if self.config.likelihood:
            scores.update(self._likelihood())
        evaluation = Evaluation(scores, {"generated": picture})
        if self.scorer is None:
            return evaluation
        return self.scorer.evaluation(evaluation, samples_to_score(model, self.scorer, self.solver))

    def _real(self, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        chosen = batch_indices(len(self.examples), count, seed=0, iteration=0)
        labels = self.examples.labels if self.recipe.classes else None
        return self.examples[chosen], None if labels is None else labels[chosen]

    def _picture(self, real: np.ndarray, fake: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        count, path = min(self.config.grid, len(fake)), self.model.process.path
        if not path.restores:
            order = np.arange(count) if labels is None else labels[:count].argsort(kind="stable")
            return grid(to_pixels(fake[order]))
        given = path.degrade(real)
        given = given if path.name == "colourisation" else path.enlarge(given[..., ::2, ::2])
        triples = np.stack([given, fake, real], axis=1)[: math.ceil(count / 3)]
        columns = 3 * math.ceil(math.sqrt(len(triples) / 3))
        return grid(to_pixels(np.concatenate(triples)), columns)

    def _likelihood(self) -> dict[str, float]:
        x, labels = self._real(self.config.likelihood)
        if not self.examples.are_images:
            return {"nll": -self.model.log_likelihood(x, labels).mean()}
        # Pixels are discrete: spread each over its bin, which is 1 / 127.5 wide.
        x = x + random_stream(0, "dequantise").uniform(-0.5, 0.5, x.shape) / 127.5
        nats = -self.model.log_likelihood(x, labels).mean() / x[0].size + math.log(127.5)
        return {"bits_per_dimension": nats / math.log(2)}
