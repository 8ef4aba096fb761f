"""The commands of `nnabla-lab diffusion`, and training from Python."""

from __future__ import annotations

from typing import Any

from diffusion.commands.evaluate import EvaluateConfig, evaluate
from diffusion.commands.export import ExportConfig, export
from diffusion.commands.sample import InterpolateConfig, SampleConfig, interpolate, sample
from diffusion.config import DiffusionConfig
from diffusion.loading import load
from diffusion.training import run_training
from nnabla_core import Command
from nnabla_core.run import ConfigSource, Overrides, train_model

COMMANDS = {
    "train": Command(
        run_training,
        DiffusionConfig,
        "Train a diffusion model, or resume.",
        preset="diffusion/fashion",
    ),
    "sample": Command(
        sample,
        SampleConfig,
        "Draw samples from a run, a Hub name or a diffusers folder.",
        target="MODEL",
    ),
    "interpolate": Command(
        interpolate, InterpolateConfig, "Film a walk through the pictures of seeds.", target="MODEL"
    ),
    "evaluate": Command(
        evaluate, EvaluateConfig, "Score a model's samples against real images.", target="MODEL"
    ),
    "export": Command(
        export, ExportConfig, "Write a diffusers pipeline, ONNX or .nnp.", target="MODEL"
    ),
}


def train(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Train or resume, and return the model, which has the run's `folder` and `metrics`.

    `config` is a preset's name, a YAML file or a run's folder, and `overrides` a dict of keys.
    """
    return train_model(COMMANDS["train"], config, overrides, load)
