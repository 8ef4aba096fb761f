"""What the trainer and the sampler ask of a process."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Callable, ClassVar

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes.paths import Path
from diffusion.processes.settings import ProcessConfig, SolverConfig
from diffusion.processes.table import Table
from nnabla_core import UserError, constant

Net = Callable[[nn.Variable, nn.Variable], nn.Variable]
"""A network as a function of x and t, with whatever else it is told already bound."""


class Process:
    samplers: ClassVar[Mapping[str, int | None]]
    """Each with its usual number of steps; None is all there are. The first is the default."""
    options: ClassVar[tuple[str, ...]] = ()
    """The keys of SolverConfig, beyond sampler and steps, that apply."""
    time_scale: float
    """What t is multiplied by before it is embedded."""
    last_time: float = 1.0
    """t runs from 0 to this."""

    def __init__(self, config: ProcessConfig, shape: tuple[int, ...]) -> None:
        self.config, self.shape, self.path = config, shape, Path(config.path, shape)

    def losses(
        self, net: Net, data: nn.Variable, degraded: nn.Variable | None = None
    ) -> dict[str, nn.Variable]:
        """Means over the batch and the dimensions. "loss" is minimised, the rest only logged."""
        raise NotImplementedError

    def field(self, net: Net, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """What the tables of this process call f."""
        return net(x, t)

    def table(self, solver: SolverConfig) -> Table:
        objective, default = self.config.objective, next(iter(self.samplers))
        sampler = solver.sampler or default
        if sampler not in self.samplers:
            raise UserError(
                f"sampler={sampler} does not apply to the objective {objective}. "
                f"Choose {' or '.join(self.samplers)}."
            )
        valid = ["sampler", "steps", *self.options, *(["eta", "raw_noise"] * (sampler == "ddim"))]
        if stray := list(solver.model_dump(exclude_defaults=True, exclude=set(valid))):
            raise UserError(
                f"{stray[0]} does not apply to sampler={sampler} with the objective {objective}. "
                "Leave it out."
            )
        return replace(self._table(sampler, solver), clip=bool(solver.clip))

    def _table(self, sampler: str, solver: SolverConfig) -> Table:
        raise NotImplementedError


def spread_times(count: int) -> nn.Variable:
    """frac(u + i √2): each is uniform on [0, 1), and together they cover it evenly."""
    shifted = F.rand(shape=(1,)) + constant(np.arange(count) * math.sqrt(2) % 1)
    return shifted - F.floor(shifted)
