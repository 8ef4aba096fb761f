"""Train a GAN on a set of images."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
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
    fit,
)
from nnabla_core.data import is_conditional, mirrored, open_data, random_stream
from nnabla_core.io import grid, say, to_unit_range, warn
from nnabla_core.run import Plan, WeightAverage, begun_run
from nnabla_core.scores import ImageEvaluator
from nnabla_gan import fine_tuning
from nnabla_gan.augmentation import Augmenter
from nnabla_gan.automatic import suited_to_the_pictures
from nnabla_gan.config import GanConfig
from nnabla_gan.gan import Gan
from nnabla_gan.growth import Growing, Growth, at_level, faded, lod_steps
from nnabla_gan.model import AVERAGE, StyleGan
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
from nnabla_gan.regularisers import REGULARISERS
from nnabla_gan.resuming import resumed_state
from nnabla_gan.steps import make_solvers, training_steps
from nnabla_gan.unused_keys import warn_unused_in_training


def run_training(config: GanConfig) -> Path:
    """Train or resume, and return the run's folder."""
    warn_unused_in_training(config)
    source = fine_tuning.source_header(config)
    if config.auto and source is None and begun_run(config) is None:
        config = suited_to_the_pictures(config)
    if source is None:
        _check_needs_no_source(config)
    else:
        config = fine_tuning.with_networks_of(source, config)
        say("The networks, data.size and data.channels are those of run.init_from.")
    if config.growth.start_size is not None:
        _check_growth(config)
    images = open_data(config.data)
    classes = _classes(config.model.conditional, images, source.facts["classes"] if source else ())
    config = config.changed({"data.channels": images.channels, "model.conditional": bool(classes)})
    return fit(config, partial(GanTask, images, classes))


def _check_needs_no_source(config: GanConfig) -> None:
    keys = [
        f"regularisers.{label}.weight"
        for label, term in config.regularisers.items()
        if REGULARISERS[term].needs_source and dict(term)["weight"]
    ]
    if config.adapt.frozen_sizes:
        keys.append("adapt.frozen_sizes")
    if keys:
        raise UserError(
            f"{keys[0]} needs a trained model to start from: set run.init_from, for a new run."
        )


def _check_growth(config: GanConfig) -> None:
    for network in GENERATORS[config.generator], DISCRIMINATORS[config.discriminator]:
        if not issubclass(network, Growing):
            raise UserError(
                f"{network.__name__} cannot grow. Set growth.start_size=null, or choose "
                "generator=stylegan and discriminator=stylegan."
            )
    growth = Growth(config.growth, config.sizes, config.train.batch_size)
    if config.run.minutes is None and growth.lod(config.run.steps - 1) > 0:
        warn("The run ends before it reaches full resolution. Raise run.steps, or shorten growth.")


def _classes(
    conditional: bool | None, images: ImageSet, inherited: Sequence[str]
) -> tuple[str, ...]:
    """A conditional source keeps its classes if the new images have none to tell apart."""
    classes = images.classes if len(images.classes) > 1 else tuple(inherited or images.classes)
    return classes if is_conditional(conditional, classes) else ()


class GanTask(Task):
    """One GAN training run: its networks, its compiled steps and its batches."""

    def __init__(
        self, images: ImageSet, classes: tuple[str, ...], config: GanConfig, engine: Engine
    ) -> None:
        self.images = images
        self.config = config
        self.engine = engine
        engine.detach_variables()
        self.labels = images.labels if classes == images.classes else None
        train = config.train
        architecture = config.architecture(images.channels, len(classes))
        make_generator = partial(GENERATORS.build, config.generator, architecture)

        G = make_generator(engine.scope("generator"))
        D = DISCRIMINATORS.build(config.discriminator, architecture, engine.scope("discriminator"))
        self.state = engine.scope("training")
        terms = {
            label: REGULARISERS.build(term, self.state)
            for label, term in config.regularisers.items()
        }
        self.regularisers = {label: term for label, term in terms.items() if term.config.weight}
        augment = None if config.augment.mode == "off" else Augmenter(config.augment, self.state)
        self.growth = Growth(config.growth, architecture.sizes, train.batch_size)
        whole = Gan(G, D, train.mixing, augment, image_count=len(images))
        gans = [self._adapted(whole, level) for level in range(self.growth.first_level + 1)]

        self.average = WeightAverage(engine, G.scope, AVERAGE, train, train.batch_size)
        self.model = StyleGan(engine, make_generator(self.average.scope), classes)
        if any(regulariser.needs_source for regulariser in self.regularisers.values()):
            source = make_generator(engine.add(G.scope.clone("source")))
            gans = [replace(gan, source=source) for gan in gans]
        self.gan = gans[0]

        frozen_sizes = config.adapt.frozen_sizes
        frozen = D.first_layers(frozen_sizes) if frozen_sizes else ()
        self.plan = Plan(config.run)
        solvers = make_solvers(self.gan, self.regularisers, train, self.plan, frozen)
        steps_by_level = [
            [
                *lod_steps(G, D),
                *training_steps(gan, self.regularisers, train, solvers),
                self.average.step,
            ]
            for gan in gans
        ]
        self.evaluator = ImageEvaluator(images, config.eval, engine, classes, self.model.batch_size)
        self.steps_by_level = [[engine.compile(step) for step in steps] for steps in steps_by_level]
        self.batches = Prefetcher(self._batch)

    def start(self, source: Checkpoint | None) -> None:
        """Take the source's weights, if there is one, and let the regularisers prepare."""
        if source is not None:
            self._copy(source)
        for regulariser in self.regularisers.values():
            regulariser.start(self.gan, self.engine, self._labels_of_part)

    def resumed_state(self, checkpoint: Checkpoint) -> Mapping[str, np.ndarray]:
        """The checkpoint's state, fitted to the regularisers and augmentation that are now on."""
        return resumed_state(checkpoint, self.config, self.engine)

    def advance(self, iteration: int) -> dict[str, Any]:
        """Run each step that is due, all on the same batch."""
        inputs = {**self.batches(iteration), **self.average.inputs(iteration)}
        if self.growth.adds_resolution(iteration):
            self.engine.reset_solvers()
        outputs = {}
        for step in self.steps_by_level[self.growth.level(iteration)]:
            outputs.update(step(iteration, **{name: inputs[name] for name in step.shapes}))
        return outputs

    def evaluate(self, step: int) -> Evaluation:
        """A grid from the averaged generator, and its scores."""
        return self.evaluator.evaluate(self._generate_like, self._pictures())

    def preview(self, step: int) -> dict[str, np.ndarray]:
        """The grid, with no scores."""
        return self.evaluator.preview(self._pictures())

    def _pictures(self) -> dict[str, np.ndarray]:
        """A grid from the averaged generator, with a class to each row."""
        model = self.model
        count = self.config.eval.grid
        columns = math.ceil(math.sqrt(count))
        labels = np.arange(count) // columns % len(model.classes) if model.classes else None
        shown = model.generate(model.latents(count), labels=labels, output="uint8")
        return {"generated": grid(shown, columns)}

    def facts(self) -> dict[str, Any]:
        """The data's fingerprint, and what `load` needs."""
        return {"data.path": self.images.fingerprint, **self.model.facts()}

    def _adapted(self, gan: Gan, level: int) -> Gan:
        """The GAN that one level of growth trains, with the regularisers' changes."""
        G = at_level(gan.generator, level)
        D = at_level(gan.discriminator, level)
        gan = replace(gan, generator=G, discriminator=D)
        for regulariser in self.regularisers.values():
            gan = regulariser.adapted(gan, self.config.train.part_size)
        return gan

    def _copy(self, source: Checkpoint) -> None:
        gan = self.gan
        generators = [G.scope for G in (gan.generator, self.model.generator, gan.source) if G]
        classes = self.model.classes
        fine_tuning.copy_weights(source, self.engine, generators, gan.discriminator.scope, classes)
        state = self.engine.read(self.state)
        theirs = source.weights(self.state.name)
        for term in self.config.regularisers.values():
            names = REGULARISERS[term].inherited_state
            state.update({name: theirs[name] for name in names if name in theirs and name in state})
        self.engine.write(state, self.state)

    def _batch(self, iteration: int) -> dict[str, Any]:
        size = self.config.train.batch_size
        seed = self.config.run.seed
        chosen = batch_indices(len(self.images), size, seed, iteration)
        real = self.images[chosen]
        random = random_stream(seed, "batch", iteration)
        if self.config.train.mirror:
            real = mirrored(real, 0.5, random)
        if self.labels is None:  # any inherited classes just add to the latent's variety
            label = random.integers(len(self.model.classes) or 1, size=size)
        else:
            label = self.labels[chosen]
        lod = self.growth.lod(iteration)
        return {"real": faded(to_unit_range(real), lod), "label": label, "lod": lod}

    def _labels_of_part(self, iteration: int) -> np.ndarray:
        return self._batch(iteration)["label"][: self.config.train.part_size]

    def _generate_like(self, real: np.ndarray, names: list[str] | None) -> Iterator[np.ndarray]:
        labels = None if self.labels is None else names
        return self.model.batches(self.model.latents(len(real), seed=1), labels=labels)
