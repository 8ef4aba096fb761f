"""Train StyleGAN2 on a set of images."""

from __future__ import annotations

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core import (
    Checkpoint,
    Engine,
    Evaluation,
    ImageSet,
    Prefetcher,
    Task,
    UserError,
    batch_indices,
    ema_rate,
    fit,
)
from nnabla_core.data.batches import mirrored
from nnabla_core.data.images import open_data
from nnabla_core.data.labels import is_conditional
from nnabla_core.metrics.scorer import Scorer, as_stored
from nnabla_core.metrics.swd import patch_descriptors, sliced_wasserstein
from nnabla_core.pictures import grid, to_pixels, to_unit_range
from nnabla_core.progress import progress, say
from nnabla_core.seeds import random_stream
from nnabla_gan import transfer
from nnabla_gan.architecture import Architecture
from nnabla_gan.config import GanConfig
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator
from nnabla_gan.model import AVERAGE, StyleGan
from nnabla_gan.phases import Phases, ema_step


def train(config: GanConfig) -> Path:
    """Train or resume, and return the run's folder."""
    inherited = transfer.inherited_facts(config)
    if inherited is not None:
        say("The architecture, data.size and data.channels are those of run.init_from.")
        config = transfer.with_architecture(config, Architecture(**inherited["model"]))
    elif config.adapt.cdc_weight or config.adapt.ewc_weight or config.adapt.frozen_sizes:
        raise UserError("The adapt keys need a trained model to start from: set run.init_from.")
    images = open_data(config.data)
    classes = _classes(config.model.conditional, images, inherited["classes"] if inherited else ())
    config = config.changed({"data.channels": images.channels, "model.conditional": bool(classes)})
    return fit(config, partial(GanTask, images, classes))


def _classes(conditional: bool | None, images: ImageSet, inherited: Any) -> tuple[str, ...]:
    """A conditional source keeps its classes if the new images have none to tell apart."""
    classes = images.classes if len(images.classes) > 1 else tuple(inherited or images.classes)
    return classes if is_conditional(conditional, classes) else ()


class GanTask(Task):
    def __init__(
        self, images: ImageSet, classes: tuple[str, ...], config: GanConfig, engine: Engine
    ) -> None:
        self.images, self.config, self.engine = images, config, engine
        self.labels = images.labels if classes == images.classes else None
        architecture, adapt = config.architecture(images.channels, len(classes)), config.adapt
        G = Generator(architecture, engine.scope("generator"))
        D = Discriminator(architecture, engine.scope("discriminator"), patches=adapt.cdc_weight > 0)
        average, source = Generator(architecture, engine.add(G.scope.clone(AVERAGE))), None
        if adapt.cdc_weight or adapt.ewc_weight:
            source = Generator(architecture, engine.add(G.scope.clone("source")))
        self.model = StyleGan(engine, average, classes)
        self.state = engine.scope("training")
        self.phases = Phases(G, D, self.state, config, source, len(images))
        self.scorer, scoring = None, config.eval
        if scoring.features is not None:
            count, size = scoring.images, scoring.feature_size
            self.scorer = Scorer(images, scoring.features, size, count, seed=0, like=engine)
        self.steps = [engine.compile(step) for step in [*self.phases.all(), ema_step(average, G)]]
        self.batches = Prefetcher(self._batch)

    def start(self, source: Checkpoint | None) -> None:
        if source is None:
            return
        phases, engine = self.phases, self.engine
        generators = [G.scope for G in (phases.G, self.model.generator, phases.source) if G]
        transfer.copy_weights(source, engine, generators, phases.D.scope, self.model.classes)
        if (mean := source.state.get("training/path_length_mean")) is not None:
            engine.write({**engine.read(self.state), "path_length_mean": mean}, self.state)
        if phases.elastic is not None:
            add_example = engine.compile(phases.fisher(phases.elastic))
            examples = self.config.adapt.fisher_examples
            for index in progress(range(examples), "Fisher information", examples):
                add_example(index, label=self._batch(index)["label"][: phases.label.size])

    def advance(self, iteration: int) -> dict[str, Any]:
        train, inputs, outputs = self.config.train, self.batches(iteration), {}
        half_life = train.ema_half_life / train.batch_size
        inputs["ema_rate"] = ema_rate(iteration, half_life, train.ema_ramp)
        for step in self.steps:
            outputs.update(step(iteration, **{name: inputs[name] for name in step.shapes}))
        return outputs

    def evaluate(self, step: int) -> Evaluation:
        model, count = self.model, self.config.eval.grid
        columns = math.ceil(math.sqrt(count))
        rows = np.arange(count) // columns % (len(model.classes) or 1)  # a class to each row
        shown = model.generate(model.latents(count), labels=rows if model.classes else None)

        labels = None if self.labels is None else self.labels[self._compared]
        fakes = model.batches(model.latents(len(self._compared), seed=1), labels=labels)
        descriptors = patch_descriptors(batch.clip(-1, 1) for batch in fakes)
        evaluation = Evaluation(
            scores={"swd": sliced_wasserstein(self._real_descriptors, descriptors)},
            pictures={"generated": grid(to_pixels(shown), columns)},
        )
        if self.scorer is None:
            return evaluation
        z, names = model.latents(self.scorer.count, seed=1), self.scorer.labels(model.classes)
        return self.scorer.evaluation(evaluation, map(as_stored, model.batches(z, labels=names)))

    def facts(self) -> dict[str, Any]:
        return {"data.path": self.images.fingerprint, **self.model.facts()}

    def _batch(self, iteration: int) -> dict[str, Any]:
        size, seed = self.config.train.batch_size, self.config.run.seed
        chosen = batch_indices(len(self.images), size, seed, iteration)
        real, random = self.images[chosen], random_stream(seed, "batch", iteration)
        if self.config.train.mirror:
            real = mirrored(real, 0.5, random)
        if self.labels is None:  # any inherited classes just add to the latent's variety
            label = random.integers(len(self.model.classes) or 1, size=size)
        else:
            label = self.labels[chosen]
        return {"real": to_unit_range(real), "label": label}

    @cached_property
    def _compared(self) -> np.ndarray:
        return batch_indices(len(self.images), self.config.eval.images, seed=0, iteration=0)

    @cached_property
    def _real_descriptors(self) -> list[np.ndarray]:
        size = self.model.batch_size
        parts = np.split(self._compared, range(size, len(self._compared), size))
        return patch_descriptors(to_unit_range(self.images[part]) for part in parts)
