"""Train any of the objectives, on images or points."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import nnabla as nn
import numpy as np

from diffusion.config import DiffusionConfig, TrainConfig
from diffusion.evaluation import Evaluator
from diffusion.examples import Examples, open_examples
from diffusion.fine_tuning import starting_weights, with_pretrained_settings
from diffusion.loading import AVERAGE, LATEST
from diffusion.networks.network import Network
from diffusion.processes.process import Process
from diffusion.recipe import Recipe
from nnabla_core import (
    Adam,
    Checkpoint,
    Engine,
    Evaluation,
    Prefetcher,
    Step,
    Task,
    UserError,
    batch_indices,
    ema_rate,
    fit,
    move_toward,
    warm_up,
)
from nnabla_core.data.batches import mirrored
from nnabla_core.data.labels import is_conditional
from nnabla_core.seeds import random_stream


def train(config: DiffusionConfig) -> Path:
    """Train or resume, and return the run's folder."""
    if config.model.pretrained is not None:
        config = with_pretrained_settings(config, config.model.pretrained)
    examples = open_examples(config.data)
    changes: dict[str, Any] = {"model.conditional": _is_conditional(config, examples)}
    if examples.are_images:
        changes["data.channels"] = examples.shape[0]
    return fit(config.changed(changes), partial(DiffusionTask, examples))


def training_step(network: Network, process: Process, config: TrainConfig) -> Step:
    data = nn.Variable((config.part_size, *process.shape))
    given = {"label": nn.Variable((config.part_size,))}
    if process.path.restores:
        given["degraded"] = nn.Variable(data.shape)
    losses = process.losses(partial(network, **given, training=True), data, given.get("degraded"))
    rate = warm_up(config.learning_rate, config.warm_up)
    solver = Adam(network.scope, rate, clip_value=config.clip_value, clip_norm=config.clip_norm)
    return Step(
        "train", {"data": data, **given}, losses, losses["loss"], solver, parts=config.accumulate
    )


class DiffusionTask(Task):
    def __init__(self, examples: Examples, config: DiffusionConfig, engine: Engine) -> None:
        self.examples, self.config, self.engine = examples, config, engine
        self.recipe = _recipe(config, examples)
        self.process = self.recipe.make_process()
        self.evaluator = Evaluator(examples, self.recipe, config.eval, engine)
        network = self.recipe.make_network(engine.scope(LATEST))
        self.average, rate = engine.add(network.scope.clone(AVERAGE)), nn.Variable(())
        self.step = engine.compile(
            training_step(network, self.process, config.train),
            Step(
                "ema", {"ema_rate": rate}, assigns=[move_toward(self.average, network.scope, rate)]
            ),
        )
        self.batches = Prefetcher(self.batch)

    def advance(self, iteration: int) -> dict[str, Any]:
        train = self.config.train
        rate = ema_rate(iteration, train.ema_half_life / train.batch_size, train.ema_ramp)
        return self.step(iteration, **self.batches(iteration), ema_rate=rate)

    def batch(self, iteration: int) -> dict[str, np.ndarray]:
        train, seed, classes = self.config.train, self.config.run.seed, self.recipe.classes
        chosen = batch_indices(len(self.examples), train.batch_size, seed, iteration)
        random = random_stream(seed, "batch", iteration)
        data = mirrored(self.examples[chosen], 0.5 * train.mirror, random)
        batch, hidden = {"data": data, "label": np.zeros(len(chosen))}, random.random(len(chosen))
        if classes and self.examples.labels is not None:
            labels = self.examples.labels[chosen]
            batch["label"] = np.where(hidden < train.label_dropout, len(classes), labels)
        if self.process.path.restores:
            batch["degraded"] = self.process.path.degrade(batch["data"])
        return batch

    def evaluate(self, step: int) -> Evaluation:
        return self.evaluator(self.engine.read(self.average))

    def start(self, source: Checkpoint | None) -> None:
        if self.config.model.pretrained is None:
            super().start(source)
            return
        weights = starting_weights(self.config.model.pretrained, self.recipe)
        for scope in self.engine.scopes():
            self.engine.write(weights, scope)

    def facts(self) -> dict[str, Any]:
        key = "data.path" if self.examples.are_images else "data.points"
        return {key: self.examples.fingerprint, "model": self.recipe.model_dump()}


def _is_conditional(config: DiffusionConfig, examples: Examples) -> bool:
    generates_images = examples.are_images and config.process.path == "generation"
    if config.model.conditional is None and not generates_images:
        return False
    return is_conditional(config.model.conditional, examples.classes)


def _recipe(config: DiffusionConfig, examples: Examples) -> Recipe:
    if problem := config.model.problem(examples.shape):
        raise UserError(f"{problem}.")
    if config.process.path == "colourisation" and examples.shape[0] != 3:
        raise UserError("process.path=colourisation needs colour images. Set data.path to some.")
    conditional = bool(config.model.conditional)
    return Recipe(
        shape=examples.shape,
        architecture=config.model.architecture(),
        process=config.process,
        classes=examples.classes if conditional else (),
        null_class=conditional and config.train.label_dropout > 0,
        clip=examples.are_images and config.process.objective == "ddpm",
    )
