"""Start a run from trained weights: a diffusers model's, or another run's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from diffusion.autoencoders.autoencoder import AUTOENCODER
from diffusion.config import DiffusionConfig
from diffusion.loading import AVERAGE, LATEST, stored_recipe
from diffusion.pretrained.files import (
    autoencoder_weights,
    pinned_source,
    pretrained_autoencoder,
    pretrained_recipe,
    pretrained_weights,
)
from diffusion.recipe import Recipe
from nnabla_core import Checkpoint, Engine, Scope, UserError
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
            keys = one.config.model_dump(exclude={"name", "dropout", "own_dropout"})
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


def start_from_run(engine: Engine, recipe: Recipe, source: Checkpoint) -> None:
    """Give the engine's scopes the weights of another run."""
    _transfer(engine, recipe, stored_recipe(source), source.state)


def start_from_pretrained(engine: Engine, recipe: Recipe) -> None:
    """Give the network and its average the weights of model.pretrained."""
    source = recipe.network.pretrained
    theirs = pretrained_weights(source)
    weights = {f"{scope}/{name}": theirs[name] for scope in (LATEST, AVERAGE) for name in theirs}
    if not recipe.make_autoencoder().is_identity:
        weights.update(
            {f"{AUTOENCODER}/{n}": w for n, w in autoencoder_weights(recipe.latent).items()}
        )
    _transfer(engine, recipe, pretrained_recipe(source), weights)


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
    added: list[str] = []
    ours, theirs = ([one.name for one in each.conditions] for each in (recipe, source))
    if ours and not theirs:
        weights, added = _with_room_for_conditions(recipe, weights)
    elif ours != theirs:
        raise UserError(
            f"The model to start from has the conditions {theirs}, and this run has {ours}. "
            "Give it the same ones."
        )
    transfer_weights(engine, weights, axes, optional=added)


def _with_room_for_conditions(
    recipe: Recipe, weights: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """(the weights, with zeros for the inputs that conditions append; the names of new weights).

    So the network begins by computing just what it did without the conditions.
    """
    recipes = (replace(recipe, conditions=()), recipe)
    plain, grown = (one.make_network(Scope("probe")).scope.variables() for one in recipes)
    widened = dict(weights)
    for scope in (LATEST, AVERAGE):
        for name in plain:
            growth = np.subtract(grown[name].shape, plain[name].shape)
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
        "model": recipe.network.model_dump(exclude={"conditional", "pretrained"}),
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
