"""Optimisers, written as nnabla graphs, and the Solver that applies one to a scope."""

from nnabla_core.optimizers.optimizer import Optimizer
from nnabla_core.optimizers.registry import OPTIMIZERS, time_scaled
from nnabla_core.optimizers.solver import Solver

__all__ = [
    "OPTIMIZERS",
    "Optimizer",
    "Solver",
    "time_scaled",
]
