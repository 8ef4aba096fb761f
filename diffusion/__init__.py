"""Diffusion models, flow matching and action matching as nnabla graphs."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

from diffusion.autoencoders.autoencoder import Autoencoder
from diffusion.commands import train
from diffusion.config import DiffusionConfig
from diffusion.denoiser import Denoiser
from diffusion.loading import load
from diffusion.model import Diffusion
from diffusion.networks import NETWORKS
from diffusion.networks.network import Network, NetworkConfig
from diffusion.processes import PROCESSES
from diffusion.processes.process import Estimate, NoiseLevel, Process, Schedule, for_each
from diffusion.samplers import SAMPLERS
from diffusion.samplers.sampler import Sampler, Transition, euler_step
from diffusion.sampling.loop import Trace

__all__ = [
    "NETWORKS",
    "PROCESSES",
    "SAMPLERS",
    "Autoencoder",
    "Denoiser",
    "Diffusion",
    "DiffusionConfig",
    "Estimate",
    "Network",
    "NetworkConfig",
    "NoiseLevel",
    "Process",
    "Sampler",
    "Schedule",
    "Trace",
    "Transition",
    "euler_step",
    "for_each",
    "load",
    "train",
]
