"""Samplers: the contract in sampler.py, and the built-in ones in three families."""

from diffusion.samplers.ode import DpmSolver, Euler, Heun, Jump
from diffusion.samplers.posterior import Ancestral, Ddim
from diffusion.samplers.sampler import Sampler
from diffusion.samplers.sde import EulerMaruyama, Langevin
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
        "jump": Jump,
        "sde": EulerMaruyama,
        "langevin": Langevin,
    },
)
"""The built-in samplers: each class, by its short name."""
