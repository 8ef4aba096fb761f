"""Train a GAN on a set of images."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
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
from nnabla_core.run import (
    NamedAxis,
    Plan,
    WeightAverage,
    begun_run,
    refitted_state,
    source_run,
    transfer_weights,
    with_choices,
    with_given_half_life,
)
from nnabla_core.scores import ImageEvaluator
from nnabla_gan.augmentation import Augmenter
from nnabla_gan.automatic import choose_settings
from nnabla_gan.config import GanConfig
from nnabla_gan.gan import Gan
from nnabla_gan.growth import Growing, Growth, at_level, faded, lod_steps
from nnabla_gan.model import AVERAGE, StyleGan
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
from nnabla_gan.networks.network import class_axes
from nnabla_gan.regularisers import REGULARISERS
from nnabla_gan.steps import make_solvers, training_steps


def run_training(config: GanConfig) -> Path:
    """Train or resume, and return the run's folder."""
    config.warn_of_unused_keys()
    config = with_given_half_life(config)
    begun = begun_run(config)
    source = source_run(config)
    config = _with_networks(config, begun, source)
    if config.growth.start_size is not None:
        _check_growth(config)

    images = open_data(config.data)
    classes = _classes(images, begun, source)
    if not is_conditional(config.model.conditional, classes):
        classes = ()
    config = config.changed({"data.channels": images.channels, "model.conditional": bool(classes)})
    return fit(config, partial(GanTask, images, classes))


def _with_networks(
    config: GanConfig, begun: Checkpoint | None, source: Checkpoint | None
) -> GanConfig:
    """The config with the networks that fine-tuning inherits, or with those that `auto` chooses."""
    if source is not None:
        stored = source.settings(GanConfig)
        growth = Growth(stored.growth, stored.sizes, stored.train.batch_size)
        last_iteration = max(source.step - 1, 0)
        config = config.with_networks_of(source, growth.finished_size(last_iteration))
        say("The networks, data.size and data.channels are those of run.init_from.")
        return config
    if begun is not None:
        stored = begun.settings(GanConfig)
        if stored.run.init_from is not None:  # its own checkpoint stands in for its source
            return config.with_networks_of(begun, stored.growth.start_size)
    if config.auto:
        config = with_choices(config, choose_settings)
    _check_needs_no_source(config)
    return config


def _check_needs_no_source(config: GanConfig) -> None:
    keys = [f"regularisers.{label}.weight" for label in config.source_regularisers]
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
    images: ImageSet, begun: Checkpoint | None, source: Checkpoint | None
) -> tuple[str, ...]:
    """The classes of the model, if it is conditional."""
    if begun is not None:
        return tuple(begun.facts["classes"]) or images.classes
    if source is None or len(images.classes) > 1:
        return images.classes
    # The images have no classes to tell apart, so the source's classes stay, for their variety.
    return tuple(source.facts["classes"]) or images.classes


class GanTask(Task):
    """One GAN training run: its networks, its compiled steps and its batches."""

    def __init__(
        self, images: ImageSet, classes: tuple[str, ...], config: GanConfig, engine: Engine
    ) -> None:
        self.images = images
        self.config = config
        self.engine = engine
        engine.detach_variables()
        self.labels = None
        if classes and set(classes) == set(images.classes):
            self.labels = np.array([classes.index(name) for name in images.classes])[images.labels]
        train = config.train
        architecture = config.architecture(images.channels, len(classes))
        make_generator = partial(GENERATORS.build, config.generator, architecture)

        G = make_generator(engine.scope("generator"))
        D = DISCRIMINATORS.build(config.discriminator, architecture, engine.scope("discriminator"))
        self.plain_discriminator = D  # without any regulariser's heads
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
        if config.source_regularisers:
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
            self._take_weights(source)
            self._take_regularisers_state(source)
        for regulariser in self.regularisers.values():
            regulariser.start(self.gan, self.engine, self._labels_of_part)

    def resumed_state(self, checkpoint: Checkpoint) -> Mapping[str, np.ndarray]:
        """The checkpoint's state, fitted to the regularisers and augmentation that are now on."""
        config = self.config
        stored = checkpoint.settings(GanConfig)
        new_p = (stored.augment.mode, stored.augment.p) != (config.augment.mode, config.augment.p)
        if (stored.regularisers, stored.augment) == (config.regularisers, config.augment):
            return checkpoint.state
        switched = config.active_regularisers.keys() ^ stored.active_regularisers.keys()
        layers = self.gan.discriminator.scope.variables().keys()
        alters_layers = layers != checkpoint.weights("discriminator").keys()
        for label in sorted(switched):
            if alters_layers or label in config.source_regularisers:
                raise UserError(
                    f"regularisers.{label}.weight may change on a resume, but not from or to 0: "
                    "it has a frozen generator or layers of its own. Put it back, or start a new "
                    "run from this one with run.init_from."
                )
        may_change = ["training/*", "source/*", "health/*", "solver/*"]
        state = refitted_state(checkpoint, self.engine, may_change)
        if new_p and config.augment.mode != "off":
            state["training/augment_p"] = np.array([config.augment.p], np.float32)
        return state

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
        labels = None
        if model.classes:
            labels = [model.classes[i // columns % len(model.classes)] for i in range(count)]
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

    def _take_weights(self, source: Checkpoint) -> None:
        """Every generator starts as the source's averaged one, which is what people sample."""
        if not source.weights("discriminator"):
            raise UserError("run.init_from has no discriminator. Import it with the generator.")
        old = tuple(source.facts["classes"])
        new = self.model.classes
        G = self.gan.generator
        generators = ("generator", AVERAGE, "source")
        axes = []
        if old != new:
            for name, axis in class_axes(G).items():
                weights = [f"{scope}/{name}" for scope in generators]
                axes.append(NamedAxis("classes", weights, axis, old, new))
            for name, axis in class_axes(self.plain_discriminator).items():
                axes.append(NamedAxis("classes", f"discriminator/{name}", axis, old, new))
        if new and not old:  # the mapping's first layer gains rows, for the label's embedding
            z = [f"z{index}" for index in range(G.architecture.latent_size)]
            both = [*z, *(f"label{index}" for index in range(G.w_size))]
            weights = [f"{scope}/mapping/dense0/W" for scope in generators]
            axes.append(NamedAxis("mapping's inputs", weights, 0, z, both))

        origins: dict[str, str | None] = {scope.name: None for scope in self.engine.scopes()}
        origins.update(dict.fromkeys(generators, AVERAGE), discriminator="discriminator")
        patch_heads = "discriminator/patch/*"  # CDC's, which either run may lack
        transfer_weights(self.engine, source.state, axes, origins, optional=[patch_heads])

    def _take_regularisers_state(self, source: Checkpoint) -> None:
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
        if self.labels is None:  # any classes are the source's, and act as a part of the latent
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
