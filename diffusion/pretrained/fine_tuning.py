"""Start a run from a diffusers model."""

from __future__ import annotations

import os
from operator import attrgetter
from typing import Any

import numpy as np

from diffusion.config import DiffusionConfig
from diffusion.loading import stored_recipe
from diffusion.pretrained.files import pretrained_recipe, pretrained_weights
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.config import flattened
from nnabla_core.io import is_hub_name, warn
from nnabla_core.run import begun_run

_LABELS = "label/embed/W"
_HIGH_RATE = 5e-4


def with_pretrained_settings(config: DiffusionConfig) -> DiffusionConfig:
    """Fill in the keys that model.pretrained decides, so that config.yaml says what is trained.

    Once the run has begun, its checkpoint holds them, and the source is not opened again.
    """
    source = config.model.pretrained
    if not is_hub_name(source):
        source = os.path.abspath(os.path.expanduser(source))
    checkpoint = begun_run(config)
    if checkpoint is None:
        recipe = pretrained_recipe(config.model.pretrained)
        _warn_of_high_rate(config, source)
    else:
        recipe = stored_recipe(checkpoint)
        first_source = recipe.network.pretrained
        if first_source is None:
            return config  # `fit` refuses the new key by name
        if source != first_source:
            warn(f"The run began from {first_source}, so model.pretrained={source} is not read.")
        source = first_source

    changes = {"model.pretrained": source, **_decided_keys(config, recipe, source)}
    if config.model.conditional is None:
        changes["model.conditional"] = bool(recipe.classes)
    if not config.was_given("model.dropout") and not config.model.dropout:
        changes["model.dropout"] = recipe.network.dropout
    return config.changed(changes)


def starting_weights(model: str, recipe: Recipe) -> dict[str, np.ndarray]:
    """The model's weights. Labels that it lacks start at zero, which leaves its output as it is."""
    weights = pretrained_weights(model)
    known = weights.get(_LABELS, np.zeros((0, 4 * recipe.network.widths[0])))
    labels = recipe.label_count
    if len(known) not in (0, len(recipe.classes)):
        raise UserError(
            f"{model} has {len(known)} classes, and this run has {len(recipe.classes)}. "
            "Train it conditionally, on as many."
        )
    if labels:
        weights[_LABELS] = np.pad(known, [(0, labels - len(known)), (0, 0)])
    return weights


def _decided_keys(config: DiffusionConfig, recipe: Recipe, source: str) -> dict[str, Any]:
    """The keys that must be as the source has them. One that was given otherwise is refused."""
    channels, height, width = recipe.shape
    sections = {
        "model": recipe.network.model_dump(exclude={"dropout", "conditional", "pretrained"}),
        "process": recipe.process.model_dump(exclude={"vlb_weight"}),
        "data": {"size": height if height == width else (height, width), "channels": channels},
    }
    decided = dict(flattened(sections))
    for key, value in decided.items():  # a variant's name comes before its keys
        ours = attrgetter(key)(config)
        is_open = key == "data.channels" and ours is None
        is_given = key.endswith(".name") or config.was_given(key)
        if is_given and ours != value and not is_open:
            shown = key.removesuffix(".name")
            raise UserError(f"{shown} is {ours}, but {source} has {value}. Leave the key out.")
    return decided


def _warn_of_high_rate(config: DiffusionConfig, source: str) -> None:
    rate = config.train.learning_rate
    if rate > _HIGH_RATE:
        warn(
            f"train.learning_rate={rate} may undo what {source} has learned. "
            "The preset diffusion/finetune has a rate for fine-tuning."
        )
