"""What minimises a loss. A solver is a description; the engine holds its state."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import nnabla as nn

from nnabla_core.config import VariantConfig
from nnabla_core.errors import GraphError
from nnabla_core.graph.scope import Scope
from nnabla_core.optimizers.adam import AdamOptimizer
from nnabla_core.optimizers.momentum import MomentumOptimizer
from nnabla_core.optimizers.registry import OPTIMIZERS
from nnabla_core.optimizers.schedules import RateSchedule


@dataclass(frozen=True)
class Solver:
    """Applies an optimiser to the parameters of a scope.

    Gradients are clipped by value, then by their global norm. Then `weight_decay` times the
    parameter is added, and the optimiser is given the sum.
    """

    scope: Scope
    learning_rate: float | RateSchedule
    weight_decay: float = 0.0
    clip_value: float | None = None
    clip_norm: float | None = None
    frozen: tuple[str, ...] = ()
    """Parameters, or sub-scopes of `scope`, that are left as they are."""
    sparse: bool = False
    """Leave alone each row (along axis 0) whose gradient is exactly 0: no decay, no momentum."""
    optimizer: Any = "adam"
    """An optimiser's Config, such as `config.train.optimizer`, or its name for its defaults."""

    def __post_init__(self) -> None:
        if isinstance(self.optimizer, str):
            self._set(optimizer=OPTIMIZERS[self.optimizer].Config(name=self.optimizer))
        elif not isinstance(self.optimizer, VariantConfig):
            raise GraphError(
                f"A Solver's optimizer is a name or an optimiser's Config, not {self.optimizer!r}."
            )

    def parameters(self) -> dict[str, nn.Variable]:
        """The parameters that the solver trains, by local name."""
        trainable = self.scope.parameters()
        for prefix in self.frozen:
            inside = [name for name in trainable if f"{name}/".startswith(f"{prefix}/")]
            if not inside:
                raise GraphError(f"{self.scope} has no parameter under '{prefix}' to freeze.")
            for name in inside:
                del trainable[name]
        return trainable

    def rate_at(self, iteration: int) -> float:
        """The learning rate of this iteration."""
        rate = self.learning_rate
        return rate(iteration) if callable(rate) else rate

    def _set(self, **values: Any) -> None:
        """Fill in fields while the frozen object is being made."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Adam(Solver):
    """A Solver whose optimiser is Adam."""

    sparse: bool = field(default=False, init=False)
    optimizer: Any = field(default=None, init=False)
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        adam = AdamOptimizer.Config(name="adam", beta1=self.beta1, beta2=self.beta2, eps=self.eps)
        self._set(optimizer=adam)


@dataclass(frozen=True, init=False)
class Momentum(Solver):
    """A Solver whose optimiser is gradient descent with momentum."""

    optimizer: Any = field(default=None, init=False)
    momentum: float = 0.9

    def __init__(
        self,
        scope: Scope,
        learning_rate: float | RateSchedule,
        weight_decay: float = 0.0,
        clip_value: float | None = None,
        clip_norm: float | None = None,
        frozen: tuple[str, ...] = (),
        momentum: float = 0.9,
        sparse: bool = False,
    ) -> None:
        optimizer = MomentumOptimizer.Config(name="momentum", momentum=momentum)
        super().__init__(
            scope, learning_rate, weight_decay, clip_value, clip_norm, frozen, sparse, optimizer
        )
        self._set(momentum=momentum)
