"""The commands of `nnabla-lab gan`."""

from functools import partial
from typing import Any

from nnabla_core import Command
from nnabla_core.run import ConfigSource, Overrides, train_model
from nnabla_gan.commands import direction, edit, evaluate, export, importing, project, sampling
from nnabla_gan.config import GanConfig
from nnabla_gan.model import load
from nnabla_gan.training import run_training

_on_run = partial(Command, target="RUN")

COMMANDS = {
    "train": Command(run_training, GanConfig, "Train a GAN, or resume.", "stylegan2/fashion"),
    "sample": _on_run(sampling.sample, sampling.SampleConfig, "Generate images."),
    "mix": _on_run(sampling.mix, sampling.MixConfig, "Make a grid of style mixes."),
    "interpolate": _on_run(
        sampling.interpolate, sampling.InterpolateConfig, "Film a walk through W."
    ),
    "project": _on_run(
        project.project, project.ProjectConfig, "Find the latent and the noise of a picture."
    ),
    "direction": _on_run(
        direction.direction,
        direction.DirectionConfig,
        "Find the direction in W from one class to another.",
    ),
    "edit": _on_run(edit.edit, edit.EditConfig, "Apply a direction, or make paired data sets."),
    "evaluate": _on_run(
        evaluate.evaluate, evaluate.EvaluateConfig, "Score a generator against real images."
    ),
    "export": _on_run(
        export.export, export.ExportConfig, "Write the generator as .onnx, .nnp or .h5."
    ),
    "import": Command(
        importing.import_weights,
        importing.ImportConfig,
        "Make a run from NVIDIA's .pkl file or Sony's .h5 files.",
        target="FILE_OR_FOLDER",
    ),
}


def train(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Train or resume, and return the `StyleGan`, with its metrics and its folder."""
    return train_model(COMMANDS["train"], config, overrides, load)
