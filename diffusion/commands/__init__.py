"""The commands of `python -m diffusion`."""

from diffusion.commands.evaluate import EvaluateConfig, evaluate
from diffusion.commands.export import ExportConfig, export
from diffusion.commands.interpolate import InterpolateConfig, interpolate
from diffusion.commands.sample import SampleConfig, sample
from diffusion.commands.train import TRAIN
from nnabla_core import Command

COMMANDS = {
    "train": TRAIN,
    "sample": Command(
        sample,
        SampleConfig,
        "Draw samples from a run, a Hugging Face name or a diffusers folder.",
        target="MODEL",
    ),
    "interpolate": Command(
        interpolate, InterpolateConfig, "Film a walk through the pictures of seeds.", target="MODEL"
    ),
    "evaluate": Command(
        evaluate, EvaluateConfig, "Score a model's samples against real images.", target="MODEL"
    ),
    "export": Command(
        export,
        ExportConfig,
        "Write a model as a diffusers pipeline, or its denoiser as a file.",
        target="MODEL",
    ),
}
