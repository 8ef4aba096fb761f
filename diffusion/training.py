"""Train a network by any process, on images or points."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable

import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.automatic import choose_settings
from diffusion.config import DiffusionConfig, TrainConfig
from diffusion.data import Examples, held_out_examples, open_examples
from diffusion.evaluation import Evaluator, Weights
from diffusion.fine_tuning import (
    check_taught_alike,
    start_from_model,
    start_from_run,
    with_autoencoder_settings,
    with_pretrained_settings,
    with_source_settings,
    with_teacher_settings,
)
from diffusion.networks.network import Network
from diffusion.objective import HeldOutLoss, Objective
from diffusion.power_averages import PowerAverages
from diffusion.pretrained.files import autoencoder_weights
from diffusion.processes import PROCESSES
from diffusion.processes.distillation import Student
from diffusion.reading import AVERAGE, LATEST
from diffusion.recipe import Recipe
from diffusion.sampling.options import TraceOptions
from diffusion.teacher import Teacher
from nnabla_core import (
    Checkpoint,
    Config,
    Engine,
    Evaluation,
    Prefetcher,
    Step,
    Task,
    UserError,
    batch_indices,
    fit,
    warm_up,
)
from nnabla_core.conditions import (
    Condition,
    condition_facts,
    make_conditions,
    with_conditions,
)
from nnabla_core.data import is_conditional, mirrored, random_stream
from nnabla_core.io import waiting, warn
from nnabla_core.optimizers import Solver
from nnabla_core.run import (
    Plan,
    WeightAverage,
    begun_run,
    source_run,
    with_choices,
    with_given_half_life,
)

_VALUES_TO_FIT = 2**24
_LEAST_TO_FIT = 256
_ALL_CHECKPOINTS = 1_000_000
_TAKEN_NAMES = {
    *TraceOptions.model_fields,
    *("x", "t", "data", "label", "degraded", "training", "known", "redo", "probe", "numbers"),
    *("labels", "count", "every", "noise", "images", "mask", "frames", "output"),
    *("progress", "more_times", "guide_weight"),
}


def run_training(config: DiffusionConfig) -> Path:
    """Train or resume, and return the run's folder."""
    config = with_given_half_life(config)
    needs_all = config.train.power_averages and not config.was_given("run.keep_checkpoints")
    if needs_all and begun_run(config) is None:
        config = config.changed({"run.keep_checkpoints": _ALL_CHECKPOINTS})
    is_student = isinstance(config.process, Student.Config)
    source = source_run(config)
    if is_student:
        config, source = with_teacher_settings(config)
    config = with_conditions(config)
    if not is_student:
        config = _with_design(config, source)
    examples = open_examples(config.data)
    changes: dict[str, Any] = {"model.conditional": _is_conditional(config, examples, source)}
    if examples.are_images:
        changes["data.channels"] = examples.shape[0]
    captions = config.conditions.get("captions")
    if getattr(captions, "cross_attention", False) is None:
        changes["conditions.captions.cross_attention"] = config.model.attends()
    config = config.changed(changes)
    is_plain = not (config.conditions or config.model.conditional)
    if config.model.guidance != 1 and not (config.model.pretrained and is_plain):
        raise UserError("model.guidance needs model.pretrained, and no classes or conditions.")
    conditions = make_conditions(config.conditions, source or begun_run(config))
    _check_conditions(conditions, config)
    return fit(config, partial(DiffusionTask, examples.with_conditions(conditions, config)))


def _with_design(config: DiffusionConfig, source: Checkpoint | None) -> DiffusionConfig:
    """Fill in the keys that the first weights, or the key `auto`, decide."""
    if config.model.pretrained is not None:
        return with_pretrained_settings(config)
    if source is not None:
        return with_source_settings(config, source)
    if config.auto:
        config = with_choices(config, choose_settings)
    if config.model.pretrained is not None:  # auto has chosen one
        return with_pretrained_settings(config)
    return with_autoencoder_settings(config) if config.latent.name == "vae" else config


def training_steps(objective: Objective, config: TrainConfig, plan: Plan) -> list[Step]:
    """The steps that update the network, and any autoencoder that is trained, on one batch."""
    solver = partial(
        Solver,
        learning_rate=learning_rate(config, plan),
        clip_value=config.clip_value,
        clip_norm=config.clip_norm,
        optimizer=config.optimizer,
    )
    step = partial(Step, parts=config.accumulate, recompute=config.recompute)
    codec = objective.codec
    takes_codes = codec is not None and codec.autoencoder.is_frozen
    inputs, losses, assigns = objective.graph(config.part_size, True, takes_codes)
    steps = [
        step("train", inputs, losses, losses["loss"], solver(objective.network.scope), assigns)
    ]
    # A student keeps its teacher's autoencoder as it is.
    if codec is not None and not takes_codes and not isinstance(objective.process, Student):
        data = inputs["data"]
        loss = codec.loss(data)
        outputs = {"loss/autoencoder": loss}
        steps.append(step("autoencoder", {"data": data}, outputs, loss, solver(codec.scope)))
    return steps


def learning_rate(config: TrainConfig, plan: Plan) -> Callable[[int], float]:
    """The rate of each iteration: it rises, holds, and with train.cool_down falls to 0."""
    return warm_up(plan.cooled(config.learning_rate, config.cool_down), config.warm_up)


class DiffusionTask(Task):
    """A diffusion run. Each iteration updates the network, and then its moving average."""

    def __init__(self, examples: Examples, config: DiffusionConfig, engine: Engine) -> None:
        self.examples = examples
        self.config = config
        self.engine = engine
        engine.detach_variables()
        classes = examples.classes if config.model.conditional else ()
        null_class = bool(classes) and config.train.label_dropout > 0
        self.recipe = Recipe.of(
            config, examples.shape, classes, null_class, list(examples.conditions)
        )
        self.evaluator = Evaluator(examples, self.recipe, config.eval, engine)

        network = self.recipe.make_network(engine.scope(LATEST))
        self.process = self.recipe.make_process(network.scope)
        self._warn_of_unused_keys(network)
        if isinstance(self.process, Student):
            self.process.teacher = Teacher(engine, self.process.config.teacher)
            check_taught_alike(self.recipe, self.process.teacher.recipe)
        self.process.prepare(engine)
        train = config.train
        self.average = WeightAverage(engine, network.scope, AVERAGE, train, train.batch_size)
        self.codec = self.recipe.make_codec(engine)
        averaged = self.recipe.make_network(self.average.scope)
        self.objective = Objective(
            self.recipe, self.process, network, averaged, self.codec, train.label_dropout
        )
        self.plan = Plan(config.run)
        steps = training_steps(self.objective, train, self.plan)
        self.powers = PowerAverages(engine, network.scope, train.power_averages)
        self.step = engine.compile(*steps, self.average.step, *self.powers.steps)
        self.frozen_checksum = engine.frozen_checksum()
        self.held_out_loss = None
        held_out = held_out_examples(examples, classes, config)
        if held_out is not None:
            rows = train.part_size
            self.held_out_loss = HeldOutLoss(engine, self.objective, held_out, examples, rows)
        self.trained = examples.trained()
        self.codes: np.ndarray | None = None
        self.batches = Prefetcher(self.batch)

    def advance(self, iteration: int) -> dict[str, Any]:
        """Run the steps on this iteration's batch."""
        if self.codes is None and self.codec is not None and self.codec.autoencoder.is_frozen:
            self.codes = self._cached_codes(self.codec)
        rates = {**self.average.inputs(iteration), **self.powers.inputs(iteration)}
        progress = self.plan.progress(iteration)
        return self.step(iteration, **self.batches(iteration), **rates, progress=progress)

    def batch(self, iteration: int) -> dict[str, np.ndarray]:
        """The data of an iteration, and its conditions."""
        train = self.config.train
        seed = self.config.run.seed
        chosen = self.trained[batch_indices(len(self.trained), train.batch_size, seed, iteration)]
        random = random_stream(seed, "batch", iteration)
        is_mirrored = random.random(len(chosen)) < (0.5 if train.mirror else 0.0)
        return self.objective.batch(self.examples, chosen, is_mirrored, random, self.codes)

    def evaluate(self, step: int) -> Evaluation:
        """Sample and score the averaged weights."""
        evaluation = self.evaluator(self._sampled_weights())
        if self.held_out_loss is None:
            return evaluation
        losses = self.held_out_loss(self.plan.progress(step))
        return replace(evaluation, scores={**evaluation.scores, **losses})

    def preview(self, step: int) -> dict[str, np.ndarray]:
        """The picture of `evaluate`, without the scores."""
        return self.evaluator.preview(self._sampled_weights())

    def start(self, source: Checkpoint | None) -> None:
        """Take the weights of run.init_from, a teacher or model.pretrained, or fit the codes."""
        if source is not None:
            start_from_run(self.engine, self.recipe, source)
        elif isinstance(self.process, Student):
            start_from_model(self.engine, self.recipe, self.process.config.teacher)
        elif self.config.model.pretrained is not None:
            start_from_model(self.engine, self.recipe, self.config.model.pretrained)
        elif self.codec is not None and self.config.latent.name == "vae":
            self.codec.load(autoencoder_weights(self.config.latent))
        elif self.codec is not None:
            with waiting("Fitting the encoder"):
                fitted = self.codec.autoencoder.initial_values(self._some_images())
            self.engine.write({**self.engine.read(self.codec.scope), **fitted}, self.codec.scope)

    def facts(self) -> dict[str, Any]:
        """The data's fingerprint, and the parts of the recipe that are not settings."""
        recipe = self.recipe
        checksum = self.frozen_checksum
        return {
            **({"the teacher, or other frozen model,": checksum} if checksum else {}),
            "data.path" if self.examples.are_images else "data.points": self.examples.fingerprint,
            **condition_facts(recipe.conditions),
            "train.label_dropout > 0": recipe.null_class,
            "model": {
                "shape": recipe.shape,
                "classes": recipe.classes,
                "null_class": recipe.null_class,
            },
        }

    def _cached_codes(self, codec: Codec) -> np.ndarray:
        """Encoded on the evaluator's engine, so that the training engine runs only its steps."""
        encoder: Any = self.evaluator.model.codec
        encoder.load(self.engine.read(codec.scope))
        codes: np.ndarray = encoder.cached_codes(self.examples.values, self.config.train.mirror)
        return codes

    def _sampled_weights(self) -> Weights:
        return self.engine.read(self.average.scope), self.codec.weights() if self.codec else {}

    def _some_images(self) -> np.ndarray:
        """As many training images as are quick to hold and analyse."""
        fitting = max(_VALUES_TO_FIT // math.prod(self.examples.shape), _LEAST_TO_FIT)
        count = min(len(self.examples), fitting)
        images = self.examples[batch_indices(len(self.examples), count, seed=0, iteration=0)]
        chance = 0.5 if self.config.train.mirror else 0.0
        return mirrored(images, chance, random_stream(0, "encoder"))

    def _warn_of_unused_keys(self, network: Network) -> None:
        config = self.config
        _warn_if_set("model", network.config, network.unused_keys())
        _warn_if_set("process", self.process.config, self.process.unused_keys())
        if not self.recipe.classes:
            _warn_if_set("train", config.train, {"label_dropout": "the model is unconditional"})
        if not self.examples.are_images:
            _warn_if_set("eval", config.eval, {"grid": "the run trains on points"})
        if config.eval.features is None:
            _warn_if_set("eval", config.eval, {"feature_size": "eval.features is not set"})


def _check_conditions(conditions: list[Condition], config: DiffusionConfig) -> None:
    for condition in conditions:
        name = condition.name
        if name in _TAKEN_NAMES or name.startswith(("has_", "other_")):
            raise UserError(
                f"conditions.{name}: sampling has another use for that name. Rename it."
            )
        wants_tokens = getattr(condition.config, "cross_attention", False)
        if wants_tokens and not config.model.attends():
            raise UserError(f"conditions.{name}.cross_attention needs a network with attention.")


def _warn_if_set(name: str, section: Config, reasons: dict[str, str]) -> None:
    """Name each of these keys that the user has moved from its default."""
    changed = section.model_dump(exclude_defaults=True)
    for key, reason in reasons.items():
        if key in changed and section.was_given(key):
            warn(f"{name}.{key} has no effect, because {reason}.")


def _is_conditional(config: DiffusionConfig, examples: Examples, source: Checkpoint | None) -> bool:
    """Unless asked for, labels are used only when generating images from noise, or fine-tuning."""
    if config.model.conditional is None:
        # For a model.pretrained without classes, the key has been set already.
        if config.model.pretrained or (source is not None and source.facts["model"]["classes"]):
            return bool(examples.classes)
        process = PROCESSES.build(config.process, examples.shape)
        if not examples.are_images or process.restoration is not None:
            return False
    return is_conditional(config.model.conditional, examples.classes)
