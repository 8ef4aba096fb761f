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
from nnabla_core.conditions import Attributes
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
from nnabla_gan.model import AVERAGE, StyleGan, stored_attributes
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
from nnabla_gan.networks.network import USUAL_LABELS, class_axes
from nnabla_gan.regularisers import REGULARISERS
from nnabla_gan.steps import make_solvers, training_steps

_MOST_SWEEPS = 40
_SWEEP_STEPS = 8


def run_training(config: GanConfig) -> Path:
    """Train or resume, and return the run's folder."""
    config.warn_of_unused_keys()
    config = with_given_half_life(config.changed(config.data.keys_for_conditions()))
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
    attributes = _attributes(config, source or begun)
    return fit(config, partial(GanTask, images, classes, attributes=attributes))


def _attributes(config: GanConfig, trained: Checkpoint | None) -> Attributes | None:
    """The attributes of the model, with the units of the `trained` one that it goes on from."""
    stored = stored_attributes(trained)
    if trained is not None and bool(config.data.attributes) != (stored is not None):
        had = "none" if stored is None else ",".join(stored.facts["names"])
        raise UserError(
            f"data.attributes must give those of the model that this run goes on from: {had}."
        )
    if not config.data.attributes:
        return None
    for network in GENERATORS[config.generator], DISCRIMINATORS[config.discriminator]:
        if not network.takes_attributes:
            raise UserError(f"data.attributes needs {network.__name__} to have takes_attributes.")
    return stored or Attributes.of({})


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
        self,
        images: ImageSet,
        classes: tuple[str, ...],
        config: GanConfig,
        engine: Engine,
        attributes: Attributes | None = None,
    ) -> None:
        self.images = images
        self.config = config
        self.engine = engine
        engine.detach_variables()
        self.labels = None
        if classes and set(classes) == set(images.classes):
            self.labels = np.array([classes.index(name) for name in images.classes])[images.labels]
        train = config.train
        self.attribute_rows = np.empty((len(images), 0))
        if attributes is not None:
            self.attribute_rows = attributes.opened(images, config) / attributes.spread
        architecture = config.architecture(
            images.channels, len(classes), self.attribute_rows.shape[1]
        )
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
        self.model = StyleGan(engine, make_generator(self.average.scope), classes, attributes)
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
        if self.model.attributes is not None:
            for scope in self.gan.generator.scope, self.average.scope:
                weights = self.engine.read(scope)
                chosen = batch_indices(len(self.images), len(weights[USUAL_LABELS]), 0, 0)
                usual = self._labels_of(chosen, random_stream(0, USUAL_LABELS))
                self.engine.write({**weights, USUAL_LABELS: usual}, scope)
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
        pictures = {"generated": grid(shown, columns)}
        if model.attributes is not None:
            pictures["attributes"] = self._attribute_sweeps(model.attributes)
        return pictures

    def _attribute_sweeps(self, attributes: Attributes) -> np.ndarray:
        """One latent, with a row for each attribute in which that alone rises over its range."""
        facts = attributes.facts
        count = min(len(facts["names"]), _MOST_SWEEPS)
        values = np.tile(attributes.origin, (count, _SWEEP_STEPS, 1))
        for row in range(count):
            values[row, :, row] = np.linspace(facts["least"][row], facts["most"][row], _SWEEP_STEPS)
        z = self.model.latents(1).repeat(count * _SWEEP_STEPS, axis=0)
        shown = self.model.generate(z, attributes=np.concatenate(values), output="uint8")
        return grid(shown, _SWEEP_STEPS)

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
        if (
            new and not old and self.model.attributes is None
        ):  # the mapping's first layer gains rows, for the label's embedding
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
        label = self._labels_of(chosen, random)
        lod = self.growth.lod(iteration)
        return {"real": faded(to_unit_range(real), lod), "label": label, "lod": lod}

    def _labels_of(self, chosen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.labels is None:  # any classes are the source's, and act as a part of the latent
            classes = random.integers(len(self.model.classes) or 1, size=len(chosen))
        else:
            classes = self.labels[chosen]
        if self.model.attributes is None:
            return classes
        return np.column_stack([classes, self.attribute_rows[chosen]])

    def _labels_of_part(self, iteration: int) -> np.ndarray:
        return self._batch(iteration)["label"][: self.config.train.part_size]

    def _generate_like(self, real: np.ndarray, names: list[str] | None) -> Iterator[np.ndarray]:
        labels = None if self.labels is None else names
        return self.model.batches(self.model.latents(len(real), seed=1), labels=labels)
