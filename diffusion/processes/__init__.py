"""Diffusion processes: the contract in process.py, and one file for each."""

from diffusion.processes.action_matching import ActionMatching
from diffusion.processes.ddpm import Ddpm
from diffusion.processes.denoising_score_matching import DenoisingScoreMatching
from diffusion.processes.edm import Edm
from diffusion.processes.flow import FlowMatching
from diffusion.processes.process import Process
from diffusion.processes.sliced_score_matching import SlicedScoreMatching
from diffusion.processes.stochastic_action_matching import StochasticActionMatching
from nnabla_core.config import Registry

PROCESSES: Registry[Process] = Registry(
    "process",
    Process,
    {
        "ddpm": Ddpm,
        "edm": Edm,
        "flow": FlowMatching,
        "am": ActionMatching,
        "sam": StochasticActionMatching,
        "ssm": SlicedScoreMatching,
        "dsm": DenoisingScoreMatching,
    },
)
"""The built-in processes: each class, by its short name."""
