"""Diffusion processes: the contract in process.py, and a file for each family."""

from diffusion.processes.action_matching import ActionMatching, StochasticActionMatching
from diffusion.processes.ddpm import Ddpm
from diffusion.processes.distillation import Distillation
from diffusion.processes.edm import Edm
from diffusion.processes.flow import FlowMatching
from diffusion.processes.mean_flow import MeanFlow
from diffusion.processes.process import Process
from diffusion.processes.score_matching import DenoisingScoreMatching, SlicedScoreMatching
from nnabla_core.config import Registry

PROCESSES: Registry[Process] = Registry(
    "process",
    Process,
    {
        "ddpm": Ddpm,
        "edm": Edm,
        "flow": FlowMatching,
        "meanflow": MeanFlow,
        "distilled": Distillation,
        "am": ActionMatching,
        "sam": StochasticActionMatching,
        "ssm": SlicedScoreMatching,
        "dsm": DenoisingScoreMatching,
    },
)
"""The built-in processes: each class, by its short name."""
