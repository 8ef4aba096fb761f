"""A network with one batch's conditions bound, as a process gets it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import nnabla as nn

from diffusion.networks.network import Network
from nnabla_core import GraphError, UserError, detach


@dataclass(frozen=True)
class BoundNetwork:
    """`network(x, t)` builds the output for x (B, ...) at times t (B,), under bound conditions.

    A process with `times = 2` calls `network(x, t, second)`. `network[a:b]` is the network
    with rows a to b of the conditions, for `x[a:b]`.
    """

    network: Network
    conditions: Mapping[str, nn.Variable]
    training: bool = False
    """Whether dropout is on."""
    average: Network | None = None
    """The network with the averaged weights. Only training has one."""
    stops_gradient: bool = False

    def __call__(self, x: nn.Variable, t: nn.Variable, *more_times: nn.Variable) -> nn.Variable:
        rows = self.conditions["label"].shape[0]
        if x.shape[0] != rows:
            raise GraphError(
                f"x has {x.shape[0]} rows, and the network's conditions have {rows}. "
                "For a part of the batch, call network[a:b]."
            )
        output = self.network(
            x, t, training=self.training, more_times=more_times, **self.conditions
        )
        return detach(output) if self.stops_gradient else output

    def __getitem__(self, rows: slice) -> BoundNetwork:
        return replace(self, conditions={name: x[rows] for name, x in self.conditions.items()})

    def features(self) -> list[nn.Variable]:
        """The activations after each of the network's blocks, in order, from its latest call."""
        features = self.network.exposed
        if not features:
            raise UserError(
                f"model={self.network.config.name} has shown no inner features. Call the network "
                "first, and in its forward, call self.expose(h) after each block."
            )
        return [detach(h) if self.stops_gradient else h for h in features]

    def frozen(self) -> BoundNetwork:
        """The latest weights as a target: with no dropout, and no gradient through the output."""
        return replace(self, training=False, stops_gradient=True)

    def averaged(self) -> BoundNetwork:
        """The averaged weights as a target, like `frozen`."""
        if self.average is None:
            raise GraphError("Only `losses` can call network.averaged(). Sampling has one network.")
        return replace(self.frozen(), network=self.average)

    def unconditional(self) -> BoundNetwork:
        """The network with its conditions hidden, as classifier-free guidance needs it."""
        hidden = {name: 0 * x for name, x in self.conditions.items() if name.startswith("has_")}
        if self.network.null_label is not None:
            hidden["label"] = 0 * self.conditions["label"] + self.network.null_label
        if not hidden:
            raise UserError(
                "guidance needs a model trained with labels and label dropout, or with a condition."
            )
        return replace(self, conditions={**self.conditions, **hidden})
