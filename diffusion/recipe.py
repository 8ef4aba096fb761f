"""Everything that defines a model, apart from its weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import nnabla as nn

from diffusion.networks import NETWORKS
from diffusion.networks.network import Network
from diffusion.processes import PROCESSES
from diffusion.processes.process import Process, Spacing
from diffusion.sampling.denoiser import condition_inputs
from nnabla_core import GraphError, Scope, UserError


@dataclass(frozen=True)
class Recipe:
    """The settings of a network and a process, and what they were fitted to."""

    shape: tuple[int, ...]
    """(C, H, W) of an image, or (D,) of a point."""
    network: Any
    """The Config of a Network."""
    process: Any
    """The Config of a Process."""
    classes: tuple[str, ...] = ()
    null_class: bool = False
    """Whether the network also knows the label "any", after the classes. Guidance needs it."""
    clip: bool = False
    """Whether denoised images are clipped to [-1, 1] by default."""
    spacing: Spacing | None = None
    """The default of the `spacing` key."""

    @property
    def label_count(self) -> int:
        """How many labels the network knows."""
        return len(self.classes) + 1 if self.null_class else len(self.classes)

    def make_process(self) -> Process:
        """The process, for examples of this shape."""
        return PROCESSES.build(self.process, self.shape)

    def make_network(self, scope: Scope) -> Network:
        """The network, with any parameters that `scope` lacks created."""
        config: Any = NETWORKS.resolved(self.network)
        problem = config.problem(self.shape)
        if problem is not None:
            raise UserError(f"{problem}.")
        process = self.make_process()
        network = NETWORKS.build(
            config, scope, process.output_channels, self.label_count, process.time_scale
        )

        x = nn.Variable((1, *self.shape))
        output = network(x, nn.Variable((1,)), **condition_inputs(process, 1))
        expected = (1, network.outputs, *self.shape[1:])
        if output.shape != expected:
            raise GraphError(f"The network {config} gives shape {output.shape}, not {expected}.")
        return network
