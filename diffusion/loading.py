"""Open a model, wherever it comes from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from diffusion.config import DiffusionConfig
from diffusion.model import Diffusion
from diffusion.pretrained.files import pretrained_recipe, pretrained_weights
from diffusion.recipe import Recipe
from nnabla_core import Engine, UserError, open_checkpoint
from nnabla_core.hub import is_hub_name

LATEST, AVERAGE = "network", "network_ema"


def load(
    model: str | os.PathLike[str], engine: str = "auto", device: str = "auto", ema: bool = True
) -> Diffusion:
    """A run's folder, one checkpoint file, a Hugging Face name or a diffusers folder."""
    runner = Engine(engine, device)
    if is_pretrained(model):
        if not ema:
            raise UserError(f"{model} holds only one set of weights. Leave out ema=false.")
        return assemble(runner, pretrained_recipe(model), pretrained_weights(model))
    checkpoint = open_checkpoint(model, DiffusionConfig.kind)
    weights = checkpoint.weights(AVERAGE if ema else LATEST)
    return assemble(runner, Recipe(**checkpoint.facts["model"]), weights)


def assemble(engine: Engine, recipe: Recipe, weights: Mapping[str, np.ndarray]) -> Diffusion:
    network = recipe.make_network(engine.scope(LATEST))
    engine.write(weights, network.scope)
    return Diffusion(engine, network, recipe)


def is_pretrained(model: str | os.PathLike[str]) -> bool:
    if is_hub_name(model):
        return not str(model).endswith(".h5")
    folder = Path(os.path.expanduser(model))
    marks = ("config.json", "unet", "model_index.json")
    return any((folder / mark).exists() for mark in marks) and not (folder / "checkpoints").exists()
