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
from diffusion.networks.bound import BoundNetwork
from diffusion.networks.network import Network, NetworkConfig
from diffusion.processes import PROCESSES
from diffusion.processes.distillation import Student
from diffusion.processes.flow import FlowMatching
from diffusion.processes.process import (
    Estimate,
    NoiseLevel,
    Process,
    Schedule,
    euler_step,
    for_each,
)
from diffusion.samplers import SAMPLERS
from diffusion.samplers.sampler import Sampler, Transition
from diffusion.sampling.loop import Trace
from diffusion.teacher import Teacher

__all__ = [
    "NETWORKS",
    "PROCESSES",
    "SAMPLERS",
    "Autoencoder",
    "BoundNetwork",
    "Denoiser",
    "Diffusion",
    "DiffusionConfig",
    "Estimate",
    "FlowMatching",
    "Network",
    "NetworkConfig",
    "NoiseLevel",
    "Process",
    "Sampler",
    "Schedule",
    "Student",
    "Teacher",
    "Trace",
    "Transition",
    "euler_step",
    "for_each",
    "load",
    "train",
]
