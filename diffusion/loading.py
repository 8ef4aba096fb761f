"""Open a model: a run's checkpoint, or a diffusers model."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from diffusion.autoencoders.autoencoder import AUTOENCODER
from diffusion.config import DiffusionConfig
from diffusion.model import Diffusion
from diffusion.pretrained.files import (
    autoencoder_weights,
    pinned_source,
    pretrained_recipe,
    pretrained_weights,
)
from diffusion.recipe import Recipe
from nnabla_core import Checkpoint, Engine, UserError, open_checkpoint
from nnabla_core.conditions import make_conditions
from nnabla_core.config import guessed
from nnabla_core.io import dump_yaml, is_hub_name, parse_yaml

LATEST = "network"
AVERAGE = "network_ema"


def load(
    model: str | os.PathLike[str],
    engine: str = "auto",
    device: str = "auto",
    ema: bool = True,
    precision: str = "float32",
) -> Diffusion:
    """Load a run's folder, one checkpoint file, a Hugging Face name or a diffusers folder.

    `precision` is float32, or mixed for the device's fastest that is as exact as bfloat16.
    """
    own_engine = Engine(engine, device, sampling_precision=precision)
    if is_pretrained(model):
        if not ema:
            raise UserError(f"{model} holds only one set of weights. Leave out ema=false.")
        source = pinned_source(model)
        recipe = pretrained_recipe(source)
        weights = pretrained_weights(source)
        codec_weights = (
            {} if recipe.make_autoencoder().is_identity else autoencoder_weights(recipe.latent)
        )
    else:
        checkpoint = open_checkpoint(model, DiffusionConfig.kind)
        recipe = stored_recipe(checkpoint)
        weights = checkpoint.weights(AVERAGE if ema else LATEST)
        codec_weights = checkpoint.weights(AUTOENCODER)
    network = recipe.make_network(own_engine.scope(LATEST))
    loaded = Diffusion(own_engine, network, recipe)
    own_engine.write(weights, network.scope)
    if loaded.codec is not None:
        loaded.codec.load(codec_weights)
    own_engine.detach_variables()
    return loaded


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
