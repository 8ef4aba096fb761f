"""Start a run from a diffusers model."""

from __future__ import annotations

import os

import numpy as np

from diffusion.config import DiffusionConfig
from diffusion.pretrained.files import pretrained_recipe, pretrained_weights
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.config.models import flattened
from nnabla_core.hub import is_hub_name
from nnabla_core.progress import warn

_LABELS = "label/embed/W"
_HIGH_RATE = 5e-4


def with_pretrained_settings(config: DiffusionConfig, model: str) -> DiffusionConfig:
    """Fill in the keys that the model decides, so that config.yaml says what is trained."""
    recipe = pretrained_recipe(model)
    channels, height, width = recipe.shape
    if height != width:
        raise UserError(f"{model} makes {width}x{height} images; training needs square ones.")
    decided = {
        "data": {"size": height, "channels": channels},
        "model": recipe.architecture.model_dump(exclude={"dropout"}),
        "process": recipe.process.model_dump(exclude={"vlb_weight"}),
    }
    changes = dict(flattened(decided))
    ours, defaults = (dict(flattened(c.model_dump())) for c in (config, DiffusionConfig()))
    for key, value in changes.items():
        if ours[key] not in (value, defaults[key]):
            raise UserError(f"{key} is {ours[key]}, but {model} has {value}. Leave the key out.")
    if config.model.conditional is None:
        changes["model.conditional"] = bool(recipe.classes)
    if not config.model.dropout:
        changes["model.dropout"] = recipe.architecture.dropout
    if not is_hub_name(model):
        changes["model.pretrained"] = os.path.abspath(os.path.expanduser(model))
    if config.train.learning_rate > _HIGH_RATE:
        warn(
            f"train.learning_rate={config.train.learning_rate} may undo what {model} has learned. "
            "The preset diffusion/finetune has a rate for fine-tuning."
        )
    return config.changed(changes)


def starting_weights(model: str, recipe: Recipe) -> dict[str, np.ndarray]:
    """The model's weights. Labels that it lacks start at zero, which leaves its output as it is."""
    weights = pretrained_weights(model)
    known = weights.get(_LABELS, np.zeros((0, 4 * recipe.architecture.widths[0])))
    if len(known) not in (0, len(recipe.classes)):
        raise UserError(
            f"{model} has {len(known)} classes, and this run has {len(recipe.classes)}. "
            "Train it conditionally, on as many."
        )
    if recipe.classes:
        missing = len(recipe.classes) + recipe.null_class - len(known)
        weights[_LABELS] = np.pad(known, [(0, missing), (0, 0)])
    return weights
