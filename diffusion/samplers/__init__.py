"""Samplers: the contract in sampler.py, and one file for each."""

from diffusion.samplers.ancestral import Ancestral
from diffusion.samplers.ddim import Ddim
from diffusion.samplers.dpm_solver import DpmSolver
from diffusion.samplers.euler import Euler
from diffusion.samplers.euler_maruyama import EulerMaruyama
from diffusion.samplers.heun import Heun
from diffusion.samplers.langevin import Langevin
from diffusion.samplers.sampler import Sampler
from nnabla_core.config import Registry

SAMPLERS = Registry(
    "sampler",
    Sampler,
    {
        "dpm-solver": DpmSolver,
        "ddim": Ddim,
        "ancestral": Ancestral,
        "heun": Heun,
        "ode": Euler,
        "sde": EulerMaruyama,
        "langevin": Langevin,
    },
)
"""The built-in samplers: each class, by its short name."""
