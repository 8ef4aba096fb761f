"""The commands of `python -m nnabla_gan`."""

from nnabla_core import Command
from nnabla_gan.config import GanConfig
from nnabla_gan.sampling import SampleConfig, sample
from nnabla_gan.training import train

COMMANDS = {
    "train": Command(train, GanConfig, "Train StyleGAN2, or resume.", preset="stylegan2/fashion"),
    "sample": Command(sample, SampleConfig, "Generate images from a run.", target="RUN"),
}
