"""The commands of `python -m diffusion`."""

from diffusion.config import DiffusionConfig
from diffusion.sampling import SampleConfig, sample
from diffusion.scoring import EvaluateConfig, evaluate
from diffusion.training import train
from nnabla_core import Command

COMMANDS = {
    "train": Command(
        train, DiffusionConfig, "Train a diffusion model, or resume.", preset="diffusion/fashion"
    ),
    "sample": Command(
        sample,
        SampleConfig,
        "Draw samples from a run, a Hugging Face name or a diffusers folder.",
        target="MODEL",
    ),
    "evaluate": Command(
        evaluate, EvaluateConfig, "Score a model's samples against real images.", target="MODEL"
    ),
}
