"""The graphs that evaluate a trained network: plain, guided, and with a divergence."""

from __future__ import annotations

from functools import partial

import nnabla as nn
import nnabla.functions as F

from diffusion.loop import Field
from diffusion.networks.network import Network
from diffusion.processes.continuous import Flow, probed_divergence
from diffusion.processes.discrete import split_output
from diffusion.processes.process import Net, Process
from nnabla_core import aligned, watch


class Fields:
    """Builds one of them for one batch size, and collects in `inputs` what it must be fed."""

    def __init__(self, network: Network, process: Process, batch: int) -> None:
        self.network, self.process = network, process
        self.shape = (batch, *process.shape)
        self.inputs = {"label": nn.Variable((batch,))}
        if process.path.restores:
            self.inputs["degraded"] = nn.Variable(self.shape)
        self._net: Net = partial(network, **self.inputs)

    def raw(self, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        return self.process.field(self._net, x, t)

    def plain(self, x: nn.Variable, t: nn.Variable) -> Field:
        return Field(*split_output(self.raw(x, t), x.shape[1]))

    def guided(self, x: nn.Variable, t: nn.Variable) -> Field:
        """Classifier-free guidance, still in one evaluation: the batch with and without labels."""
        batch, given = x.shape[0], {name: _twice(v) for name, v in self.inputs.items()}
        null = F.constant(self.network.labels - 1, (batch,))
        given["label"] = F.concatenate(self.inputs["label"], null, axis=0)
        output = self.process.field(partial(self.network, **given), _twice(x), _twice(t))
        told, share = split_output(output[:batch], x.shape[1])
        untold, _ = split_output(output[batch:], x.shape[1])
        weight = self.inputs["guidance"] = nn.Variable((1,))
        return Field(untold + aligned(weight, x) * (told - untold), share)

    def flow(self, x: nn.Variable, t: nn.Variable) -> Field:
        assert isinstance(self.process, Flow)
        probe = self.inputs["probe"] = nn.Variable(self.shape)
        x = watch(x)
        velocity = self.process.velocity(self._net, x, t)
        return Field(velocity, divergence=probed_divergence(velocity, x, probe))


def _twice(x: nn.Variable) -> nn.Variable:
    return F.concatenate(x, x, axis=0)
