"""Everything that defines a model, apart from its weights. Each checkpoint carries one."""

from __future__ import annotations

from typing import Optional

import nnabla as nn

from diffusion.networks.architecture import Architecture
from diffusion.networks.network import Network
from diffusion.processes import continuous
from diffusion.processes.discrete import Discrete
from diffusion.processes.process import Process
from diffusion.processes.settings import ProcessConfig, Spacing
from nnabla_core import Config, Scope

_PROCESSES: dict[str, type[Process]] = {
    "ddpm": Discrete,
    "am": continuous.ActionMatching,
    "sam": continuous.StochasticActionMatching,
    "ssm": continuous.SlicedScoreMatching,
    "dsm": continuous.DenoisingScoreMatching,
}


class Recipe(Config):
    shape: tuple[int, ...]
    """(C, H, W) of an image, or (D,) of a point."""
    architecture: Architecture
    process: ProcessConfig
    classes: tuple[str, ...] = ()
    null_class: bool = False
    """Whether the network also knows the label "any", after the classes. Guidance needs it."""
    clip: bool = False
    """Whether samplers clip the predicted x0, unless told."""
    spacing: Optional[Spacing] = None
    """The times that samplers visit, unless told."""

    def make_process(self) -> Process:
        return _PROCESSES[self.process.objective](self.process, self.shape)

    def make_network(self, scope: Scope) -> Network:
        """Parameters that `scope` lacks are created."""
        process, labels = self.make_process(), len(self.classes) + self.null_class
        outputs = self.shape[0] * (2 if self.process.variance == "learned" else 1)
        network = Network(scope, self.architecture, outputs, labels, process.time_scale)
        x, one = nn.Variable((1, *self.shape)), nn.Variable((1,))
        network(x, one, one, x if process.path.restores else None)
        return network
