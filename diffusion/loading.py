"""Open a model: a run's checkpoint, or a diffusers model."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import yaml

from diffusion.config import DiffusionConfig
from diffusion.model import Diffusion
from diffusion.pretrained.files import pretrained_recipe, pretrained_weights
from diffusion.recipe import Recipe
from diffusion.sampling.codec import AUTOENCODER
from nnabla_core import Checkpoint, Engine, UserError, open_checkpoint
from nnabla_core.io import is_hub_name

LATEST = "network"
AVERAGE = "network_ema"


def load(
    model: str | os.PathLike[str], engine: str = "auto", device: str = "auto", ema: bool = True
) -> Diffusion:
    """Load a run's folder, one checkpoint file, a Hugging Face name or a diffusers folder."""
    runner = Engine(engine, device)
    if is_pretrained(model):
        if not ema:
            raise UserError(f"{model} holds only one set of weights. Leave out ema=false.")
        recipe = pretrained_recipe(model)
        weights = pretrained_weights(model)
    else:
        checkpoint = open_checkpoint(model, DiffusionConfig.kind)
        recipe = stored_recipe(checkpoint)
        weights = checkpoint.weights(AVERAGE if ema else LATEST)
    network = recipe.make_network(runner.scope(LATEST))
    loaded = Diffusion(runner, network, recipe)
    runner.write(weights, network.scope)
    if loaded.codec is not None:
        loaded.codec.load(checkpoint.weights(AUTOENCODER))
    runner.detach_variables()
    return loaded


def is_pretrained(model: str | os.PathLike[str]) -> bool:
    """Whether this names a diffusers model, and not a run or a checkpoint."""
    if is_hub_name(model):
        return not str(model).endswith(".h5")
    folder = Path(os.path.expanduser(model))
    marks = ("config.json", "unet", "model_index.json")
    return any((folder / mark).exists() for mark in marks) and not (folder / "checkpoints").exists()


def stored_recipe(checkpoint: Checkpoint) -> Recipe:
    """The recipe of the model in a checkpoint."""
    # Only these keys are read, because the rest may be those of a user's own subclass.
    stored = yaml.safe_load(checkpoint.config)
    keys = {key: stored[key] for key in ("model", "process", "latent") if key in stored}
    keys["data.points"] = stored["data"]["points"]
    config = replace(checkpoint, config=yaml.safe_dump(keys)).settings(DiffusionConfig)
    facts = checkpoint.facts["model"]
    return Recipe(
        shape=tuple(facts["shape"]),
        network=config.model,
        process=config.process,
        classes=tuple(facts["classes"]),
        null_class=facts["null_class"],
        clip=facts["clip"],
        latent=config.latent,
    )
