"""Put a stored model on an engine of its own, ready to sample."""

from __future__ import annotations

import os

from diffusion.model import Diffusion
from diffusion.reading import LATEST, WeightOptions, read_model
from nnabla_core import Engine
from nnabla_core.config import from_arguments


def load(
    model: str | os.PathLike[str],
    engine: str = "auto",
    device: str = "auto",
    ema: bool = True,
    precision: str = "float32",
    ema_width: float | None = None,
) -> Diffusion:
    """Load a run's folder, one checkpoint file, a Hugging Face name or a diffusers folder.

    `precision` is float32, or mixed for the device's fastest that is as exact as bfloat16.
    `ema_width` rebuilds the average of that length, for a run with train.power_averages.
    """
    own_engine = Engine(engine, device, sampling_precision=precision)
    chosen = from_arguments(WeightOptions, "load", {"ema": ema, "ema_width": ema_width})
    recipe, weights, codec_weights = read_model(model, chosen)
    loaded = Diffusion(own_engine, recipe.make_network(own_engine.scope(LATEST)), recipe)
    loaded.take_weights(weights, codec_weights)
    own_engine.detach_variables()
    return loaded
