"""The train command, and training from Python."""

from __future__ import annotations

from typing import Any

from diffusion.config import DiffusionConfig
from diffusion.loading import load
from diffusion.training import run_training
from nnabla_core import Command
from nnabla_core.run import ConfigSource, Overrides, train_model

TRAIN = Command(
    run_training, DiffusionConfig, "Train a diffusion model, or resume.", preset="diffusion/fashion"
)


def train(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Train or resume, and return the model, which has the run's `folder` and `metrics`.

    `config` is a preset's name, a YAML file or a run's folder, and `overrides` a dict of keys.
    """
    return train_model(TRAIN, config, overrides, load)
