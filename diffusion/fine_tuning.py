"""Start a run from trained weights: a diffusers model's, or another run's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from diffusion.autoencoders.autoencoder import AUTOENCODER
from diffusion.config import DiffusionConfig
from diffusion.pretrained.files import (
    pinned_source,
    pretrained_autoencoder,
    pretrained_recipe,
)
from diffusion.processes.distillation import Student
from diffusion.processes.process import PROCESS_SCOPE
from diffusion.reading import AVERAGE, LATEST, is_pretrained, read_model, stored_recipe
from diffusion.recipe import Recipe
from nnabla_core import Checkpoint, Engine, Scope, UserError, open_checkpoint
from nnabla_core.config import flattened
from nnabla_core.io import is_hub_name, warn
from nnabla_core.run import (
    Choices,
    NamedAxis,
    begun_run,
    transfer_weights,
    with_choices,
    with_inherited,
)

_HIGH_RATE = 5e-4
_FINE_TUNING_RATE = 1e-4
_STUDENT_RATE_SHARE = 0.25


def with_pretrained_settings(config: DiffusionConfig) -> DiffusionConfig:
    """Fill in the keys that model.pretrained decides, so that config.yaml says what is trained.

    Once the run has begun, its checkpoint holds them, and the source is not opened again.
    """
    named = config.model.pretrained
    checkpoint = begun_run(config)
    if checkpoint is None:
        source = pinned_source(named)
        recipe = pretrained_recipe(source)
    else:
        recipe = stored_recipe(checkpoint)
        source = recipe.network.pretrained
        if source is None:
            return config  # `fit` refuses the new key by name
        _mention_unread("model.pretrained", named, source)

    inherited = _design(recipe)
    del inherited["process.vlb_weight"]  # diffusers does not store it
    if checkpoint is not None:  # the run's own settings hold these, and may have changed them
        del inherited["process.clip"], inherited["process.spacing"]
    if config.model.dropout:
        del inherited["model.dropout"]
    config = with_inherited(config, inherited, source).changed({"model.pretrained": source})
    if config.model.conditional is None and not recipe.classes:
        config = config.changed({"model.conditional": False})
    return with_choices(config, _choose_rate)


def with_source_settings(config: DiffusionConfig, source: Checkpoint) -> DiffusionConfig:
    """Fill in the keys that the run of run.init_from decides.

    With `auto`, that is its whole design. Otherwise it is the keys of its process, which say what
    the weights mean, unless the user gave them or chose another process.
    """
    recipe = stored_recipe(source)
    design = _design(recipe)
    for one in recipe.conditions:
        if one.name in config.conditions:
            keys = one.config.model_dump(exclude={"name", "dropout", "own_dropout", "guidance"})
            config = with_inherited(config, {f"conditions.{one.name}.{k}": keys[k] for k in keys})
    if config.auto:
        conditional = config.model.conditional if config.was_given("model.conditional") else None
        return with_inherited(config, design).changed({"model.conditional": conditional})
    if config.latent.name == recipe.latent.name == "vae":
        keys = [key for key in design if key.startswith("latent.") or key == "data.channels"]
        config = config.changed({key: design[key] for key in keys})
    if config.process.name != recipe.process.name:
        return config
    keys = [key for key in design if key.startswith("process.") and not config.was_given(key)]
    return config.changed({key: design[key] for key in keys})


def with_autoencoder_settings(config: DiffusionConfig) -> DiffusionConfig:
    """Fill in the keys that latent.pretrained decides. A run that has begun holds them already."""
    checkpoint = begun_run(config)
    if checkpoint is None:
        latent = pretrained_autoencoder(config.latent.pretrained)
    else:
        latent = stored_recipe(checkpoint).latent
        if latent.name != "vae":
            return config  # `fit` refuses the new key by name
        _mention_unread("latent.pretrained", config.latent.pretrained, latent.pretrained)
    keys = dict(flattened({"latent": latent.model_dump(exclude={"pretrained"})}))
    inherited = {**keys, "data.channels": latent.image_channels}
    config = with_inherited(config, inherited, latent.pretrained)
    return config.changed({"latent.pretrained": latent.pretrained})


def with_teacher_settings(config: DiffusionConfig) -> tuple[DiffusionConfig, Checkpoint | None]:
    """(the config with the keys that process.teacher decides; the teacher's header, if a run's).

    The teacher's network, process, autoencoder and conditions always carry over. Its `data` keys
    and some `train` keys do where the user gave none.
    """
    name = config.process.teacher
    if name is None:
        raise UserError(f"process={config.process.name} needs process.teacher: a trained model.")
    name = pinned_source(name) if is_pretrained(name) else os.path.abspath(os.path.expanduser(name))
    config = config.changed({"process.teacher": name})
    if begun_run(config) is not None:
        return config, None
    if config.model.pretrained is not None:
        raise UserError("A student starts from process.teacher. Leave out model.pretrained.")
    if is_pretrained(name):
        teacher = None
        recipe = pretrained_recipe(name)
        usual = {"train.learning_rate": _FINE_TUNING_RATE, "train.label_dropout": 0.0}
        if config.data.path is None and not config.data.synthetic:
            raise UserError(f"{name} does not say what it was trained on. Give data.path.")
    else:
        teacher = open_checkpoint(name, config.kind, header_only=True)
        recipe = stored_recipe(teacher)
        usual = _habits(teacher.settings(DiffusionConfig), config)
    process = recipe.make_process()
    if "ode" not in process.supports or process.restoration is not None:
        raise UserError(
            f"A teacher must follow an ODE from noise, and {name}, of process="
            f"{recipe.process.name}, does not. Give a ddpm, edm or flow model."
        )
    design = {key.replace("process.", "process.base."): v for key, v in _design(recipe).items()}
    for one in recipe.conditions:
        design.update(flattened({"conditions": {one.name: one.config.model_dump()}}))
        if config.process.guidance != 1:  # the student's one pass is then guided already
            design[f"conditions.{one.name}.guidance"] = 1
    design["model.conditional"] = bool(recipe.classes)
    config = config.changed({k: v for k, v in usual.items() if not config.was_given(k)})
    return with_inherited(config, design, name), teacher


def check_taught_alike(student: Recipe, teacher: Recipe) -> None:
    """Refuse a student whose examples have another shape or other labels than its teacher's."""
    for trait in ("shape", "labels"):
        ours, theirs = (getattr(recipe, trait) for recipe in (student, teacher))
        if ours != theirs:
            raise UserError(
                f"process.teacher has the {trait} {theirs!s:.200}, and this run {ours!s:.200}. "
                "Give it data like the teacher's, and its train.label_dropout."
            )


def start_from_run(engine: Engine, recipe: Recipe, source: Checkpoint) -> None:
    """Give the engine's scopes the weights of another run."""
    _transfer(engine, recipe, stored_recipe(source), source.state)


def start_from_model(engine: Engine, recipe: Recipe, model: str) -> None:
    """Give the network and its average the weights that `model` samples with."""
    source, theirs, codec_weights = read_model(model)
    weights = {f"{scope}/{name}": theirs[name] for scope in (LATEST, AVERAGE) for name in theirs}
    weights.update({f"{AUTOENCODER}/{name}": w for name, w in codec_weights.items()})
    _transfer(engine, recipe, source, weights)


def _habits(teacher: DiffusionConfig, student: DiffusionConfig) -> dict[str, Any]:
    """The dotted keys of the teacher's data and training that suit its student too."""
    train = teacher.train.model_dump(include={"batch_size", "label_dropout", "mirror"})
    train["learning_rate"] = _STUDENT_RATE_SHARE * teacher.train.learning_rate
    if not student.was_given("train.optimizer"):
        train["optimizer"] = teacher.train.optimizer.model_dump()
    data = teacher.data if student.data.path is None else teacher.data.for_path(student.data.path)
    return dict(flattened({"train": train, "data": data.model_dump()}))


def _transfer(
    engine: Engine, recipe: Recipe, source: Recipe, weights: Mapping[str, np.ndarray]
) -> None:
    """Classes are matched by name. A new class starts at zero, which adds nothing to the output."""
    old = [_class_key(name) for name in source.labels]
    new = [_class_key(name) for name in recipe.labels]
    axes = []
    if old != new:
        for name, axis in _label_axes(recipe if new else replace(recipe, classes=source.labels)):
            patterns = [f"{LATEST}/{name}", f"{AVERAGE}/{name}"]
            axes.append(NamedAxis("classes", patterns, axis, old, new, fill=0.0))
    ours, theirs = ([one.name for one in each.conditions] for each in (recipe, source))
    times = source.make_process().times
    # Further times are embedded after the conditions, so none can be put in before them.
    if ours != theirs and (theirs or times > 1):
        raise UserError(
            f"The model to start from has the conditions {theirs}, and this run has {ours}. "
            "Give it the same ones."
        )
    plain = recipe if ours == theirs else replace(recipe, conditions=())
    if times == 1 < recipe.make_process().times:
        plain = replace(plain, process=source.process)
    added: list[str] = []
    if plain is not recipe:
        weights, added = _with_room_for_inputs(plain, recipe, weights)

    # Another process has other variables of its own, and a student's autoencoder has no loss.
    optional = [*added, f"*/{PROCESS_SCOPE}/*"]
    if isinstance(recipe.process, Student.Config):
        optional.append(f"{AUTOENCODER}/*")
    # The first iteration fills the power-function averages.
    others = {scope.name for scope in engine.scopes()} - {LATEST, AVERAGE, AUTOENCODER}
    transfer_weights(engine, weights, axes, dict.fromkeys(others), optional)


def _with_room_for_inputs(
    narrow: Recipe, recipe: Recipe, weights: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """(the weights, with zeros for the inputs that `narrow` lacks; the names of new weights).

    So the network begins by computing just what it did without those conditions or times.
    """
    plain, grown = (one.make_network(Scope("probe")).scope.variables() for one in (narrow, recipe))
    widened = dict(weights)
    for scope in (LATEST, AVERAGE):
        for name in plain:
            growth = np.subtract(grown[name].shape, plain[name].shape).clip(0)
            weight = weights.get(f"{scope}/{name}")
            if growth.any() and weight is not None:
                widened[f"{scope}/{name}"] = np.pad(weight, [(0, extra) for extra in growth])
    return widened, [f"*/{name}" for name in grown if name not in plain]


def _label_axes(recipe: Recipe) -> list[tuple[str, int]]:
    """(name, axis) of each weight with a position for each label, in any network, a user's too.

    They are the axes that grow when the network is built with one more label.
    """
    wider = replace(recipe, classes=(*recipe.classes, "one more"))
    ours, grown = (one.make_network(Scope("probe")).scope.variables() for one in (recipe, wider))
    axes = [
        (name, axis)
        for name, weight in ours.items()
        for axis, size in enumerate(weight.shape)
        if size != grown[name].shape[axis]
    ]
    for name, axis in axes:
        if ours[name].shape[axis] != len(recipe.labels):
            raise UserError(
                f"The classes differ from the source's, and cannot be matched by name, because "
                f"'{name}' mixes them with other inputs. Give the labels a layer of their own."
            )
    return axes


def _mention_unread(key: str, named: str, source: str) -> None:
    named = named if is_hub_name(named) else os.path.abspath(os.path.expanduser(named))
    if named not in (source, source.partition("@")[0]):
        warn(f"The run began from {source}, so {key}={named} is not read.")


def _class_key(name: str) -> str:
    """The name by which a class is matched: the folder 03 is the class 3."""
    return str(int(name)) if name.isdecimal() else name


def _design(recipe: Recipe) -> dict[str, Any]:
    """The dotted keys that give a run this recipe's network, process and shape of images."""
    sections = {
        "model": recipe.network.model_dump(exclude={"conditional", "pretrained", "guidance"}),
        "process": recipe.process.model_dump(),
        "latent": recipe.latent.model_dump(),
    }
    if len(recipe.shape) == 3:
        channels, height, width = recipe.shape
        size = height if height == width else (height, width)
        sections["data"] = {"size": size, "channels": channels}
    return dict(flattened(sections))


def _choose_rate(choices: Choices[DiffusionConfig]) -> None:
    if choices.config.train.learning_rate > _HIGH_RATE:
        reason = "a higher rate would undo what model.pretrained has learned"
        choices.choose({"train.learning_rate": _FINE_TUNING_RATE}, reason)
