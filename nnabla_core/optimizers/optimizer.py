"""The contract that every optimiser follows."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import nnabla as nn
import numpy as np

from nnabla_core.config import Variant

State = dict[str, nn.Variable]


class Optimizer(Variant):
    """A rule that moves one parameter, given its gradient, written as an nnabla graph.

    The graph is built once for each shape of parameter, and either engine runs it.
    """

    decays: ClassVar[tuple[str, ...]] = ()
    """The config's keys by which state decays at each update. `time_scaled` adjusts them."""

    @abstractmethod
    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The named arrays that are kept for a parameter of this shape. Any shapes will do."""

    @abstractmethod
    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: State,
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, State]:
        """The new value of the parameter, and of each part of its state.

        `rate` is the learning rate. `count` is the number of this parameter's updates, this one
        included. Each holds one number in the parameter's rank, so that it broadcasts.
        """
