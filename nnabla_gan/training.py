"""Train StyleGAN2 on a set of images."""

from __future__ import annotations

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core import Engine, Evaluation, ImageSet, Task, UserError, batch_indices, ema_rate, fit
from nnabla_core.data.images import open_data
from nnabla_core.metrics.swd import patch_descriptors, sliced_wasserstein
from nnabla_core.pictures import grid, to_pixels, to_unit_range
from nnabla_gan.config import GanConfig
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator
from nnabla_gan.model import AVERAGE, StyleGan
from nnabla_gan.phases import Phases, ema_step


def train(config: GanConfig) -> Path:
    """Train or resume, and return the run's folder."""
    images = open_data(config.data)
    conditional = config.model.conditional
    if conditional is None:
        conditional = len(images.classes) > 1
    elif conditional and not images.classes:
        raise UserError(
            "model.conditional is true, but the images have no labels. "
            "Put each class in a sub-folder, or set model.conditional=false."
        )
    config = config.changed({"data.channels": images.channels, "model.conditional": conditional})
    return fit(config, partial(GanTask, images))


class GanTask(Task):
    def __init__(self, images: ImageSet, config: GanConfig, engine: Engine) -> None:
        self.images, self.config, self.engine = images, config, engine
        classes = images.classes if config.model.conditional else ()
        self.labels = images.labels if classes else np.zeros(len(images), np.int32)
        architecture = config.architecture(images.channels, len(classes))
        G = Generator(architecture, engine.scope("generator"))
        D = Discriminator(architecture, engine.scope("discriminator"))
        average = Generator(architecture, engine.add(G.scope.clone(AVERAGE)))
        self.model = StyleGan(engine, average, classes)
        steps = [*Phases(G, D, engine.scope("training"), config.train).all(), ema_step(average, G)]
        self.phases = [engine.compile(step) for step in steps]

    def advance(self, iteration: int) -> dict[str, Any]:
        train = self.config.train
        chosen = batch_indices(len(self.images), train.batch_size, self.config.run.seed, iteration)
        inputs = {
            "real": to_unit_range(self.images[chosen]),
            "label": self.labels[chosen],
            "ema_rate": ema_rate(iteration, train.ema_half_life / train.batch_size, train.ema_ramp),
        }
        outputs = {}
        for phase in self.phases:
            outputs.update(phase(iteration, **{name: inputs[name] for name in phase.shapes}))
        return outputs

    def evaluate(self, step: int) -> Evaluation:
        model, count = self.model, self.config.eval.grid
        columns = math.ceil(math.sqrt(count))
        rows = np.arange(count) // columns % (len(model.classes) or 1)  # a class to each row
        shown = model.generate(model.latents(count), labels=rows if model.classes else None)

        labels = self.labels[self._compared] if model.classes else None
        fakes = model.batches(model.latents(len(self._compared), seed=1), labels=labels)
        descriptors = patch_descriptors(batch.clip(-1, 1) for batch in fakes)
        return Evaluation(
            scores={"swd": sliced_wasserstein(self._real_descriptors, descriptors)},
            pictures={"generated": grid(to_pixels(shown), columns)},
        )

    def facts(self) -> dict[str, Any]:
        return {
            "data.path": self.images.fingerprint,
            "model": self.model.architecture.model_dump(),
            "classes": self.model.classes,
        }

    @cached_property
    def _compared(self) -> np.ndarray:
        return batch_indices(len(self.images), self.config.eval.images, seed=0, iteration=0)

    @cached_property
    def _real_descriptors(self) -> list[np.ndarray]:
        size = self.model.batch_size
        parts = np.split(self._compared, range(size, len(self._compared), size))
        return patch_descriptors(to_unit_range(self.images[part]) for part in parts)
