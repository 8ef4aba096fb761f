"""Critics: networks that estimate returns."""

from __future__ import annotations

from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope
from nnabla_core.graph import joined
from rl_agents.networks.layers import perceptron


class Critics:
    """Several independent perceptrons on the same joined arguments: Q(s, a), or V(s).

    Their weights are stacked, so that twins take one matrix product for each layer.
    """

    def __init__(
        self, scope: Scope, input_size: int, widths: Sequence[int], count: int, outputs: int = 1
    ) -> None:
        self.scope = scope
        self.widths = widths
        self.count = count
        self.outputs = outputs
        self(nn.Variable((1, input_size)))  # creates the parameters

    def __call__(self, *arguments: nn.Variable) -> list[nn.Variable]:
        """Each network's estimate, (batch, outputs)."""
        x = joined(arguments)
        with self.scope:
            values = perceptron(F.stack(*[x] * self.count), self.widths, self.outputs)
        return [values[index] for index in range(self.count)]
