"""Read a model: a run's checkpoint, or a diffusers model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Optional

import numpy as np
from pydantic import model_validator

from diffusion.autoencoders.autoencoder import AUTOENCODER
from diffusion.config import AverageWidth, DiffusionConfig
from diffusion.power_averages import rebuilt_average
from diffusion.pretrained.files import (
    autoencoder_weights,
    pinned_source,
    pretrained_recipe,
    pretrained_weights,
)
from diffusion.recipe import Recipe
from nnabla_core import Checkpoint, Config, UserError, open_checkpoint
from nnabla_core.conditions import make_conditions
from nnabla_core.config import guessed
from nnabla_core.io import dump_yaml, is_hub_name, parse_yaml

LATEST = "network"
AVERAGE = "network_ema"


class WeightOptions(Config):
    """The keys that choose among a run's weights."""

    ema: bool = True
    """Use the averaged weights, not the latest."""
    ema_width: Optional[AverageWidth] = None
    """Rebuild the power-function average of this relative width, such as 0.07, from the
    checkpoints of a run with train.power_averages."""

    @model_validator(mode="after")
    def _check_one_is_chosen(self) -> WeightOptions:
        if self.ema_width is not None and not self.ema:
            raise ValueError("ema=false and ema_width both choose the weights; give one")
        return self


_AVERAGED = WeightOptions()


class StoredModel(NamedTuple):
    """A model as its files hold it. Weights go by their names in their own scope."""

    recipe: Recipe
    weights: Mapping[str, np.ndarray]
    codec_weights: Mapping[str, np.ndarray]


def read_model(model: str | os.PathLike[str], chosen: WeightOptions = _AVERAGED) -> StoredModel:
    """Read a run's folder, one checkpoint file, a Hugging Face name or a diffusers folder."""
    if not is_pretrained(model):
        checkpoint = open_checkpoint(model, DiffusionConfig.kind)
        weights = checkpoint.weights(AVERAGE if chosen.ema else LATEST)
        if chosen.ema_width is not None:
            weights = rebuilt_average(model, chosen.ema_width)
        return StoredModel(stored_recipe(checkpoint), weights, checkpoint.weights(AUTOENCODER))
    if not chosen.ema or chosen.ema_width is not None:
        key = "ema_width" if chosen.ema else "ema=false"
        raise UserError(f"{model} holds only one set of weights. Leave out {key}.")
    source = pinned_source(model)
    recipe = pretrained_recipe(source)
    has_codec = not recipe.make_autoencoder().is_identity
    codec_weights = autoencoder_weights(recipe.latent) if has_codec else {}
    return StoredModel(recipe, pretrained_weights(source), codec_weights)


def is_pretrained(model: str | os.PathLike[str]) -> bool:
    """Whether `model` names a diffusers model, and not a run or a checkpoint."""
    if is_hub_name(model):
        return not str(model).endswith(".h5")
    folder = Path(os.path.expanduser(model))
    marks = ("config.json", "unet", "model_index.json")
    return any((folder / mark).exists() for mark in marks) and not (folder / "checkpoints").exists()


def stored_recipe(checkpoint: Checkpoint) -> Recipe:
    """The recipe of the model in a checkpoint."""
    # Only these keys are read, because the rest may be those of a user's own subclass.
    stored = guessed(parse_yaml(checkpoint.config, "The checkpoint's config"))
    keys = {key: stored[key] for key in ("model", "process", "latent")}
    keys["conditions"] = stored.get("conditions", {})
    keys["data.points"] = stored["data"]["points"]
    config = replace(checkpoint, config=dump_yaml(keys)).settings(DiffusionConfig)
    facts = checkpoint.facts["model"]
    conditions = make_conditions(config.conditions, checkpoint)
    return Recipe.of(config, facts["shape"], facts["classes"], facts["null_class"], conditions)
