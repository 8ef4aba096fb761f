"""What minimises a loss. A solver is a description; the engine holds its state."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable

import nnabla as nn

from nnabla_core.errors import GraphError
from nnabla_core.graph.scope import Scope

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class Solver:
    """Gradients are clipped by value, then by global norm; then weight decay is added."""

    scope: Scope
    learning_rate: float | Schedule
    weight_decay: float = 0.0
    clip_value: float | None = None
    clip_norm: float | None = None
    frozen: tuple[str, ...] = ()
    """Parameters, or sub-scopes of `scope`, that are left as they are."""

    def parameters(self) -> dict[str, nn.Variable]:
        trainable = self.scope.parameters()
        for prefix in self.frozen:
            inside = [name for name in trainable if f"{name}/".startswith(f"{prefix}/")]
            if not inside:
                raise GraphError(f"{self.scope} has no parameter under '{prefix}' to freeze.")
            for name in inside:
                del trainable[name]
        return trainable

    def rate_at(self, iteration: int) -> float:
        rate = self.learning_rate
        return rate(iteration) if callable(rate) else rate


@dataclass(frozen=True)
class Adam(Solver):
    """w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * mean / (sqrt(var) + eps)"""

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


@dataclass(frozen=True)
class Momentum(Solver):
    """m = momentum * m + rate * gradient; w -= m"""

    momentum: float = 0.9
    sparse: bool = False
    """Leave alone each row (along axis 0) whose gradient is exactly 0: no decay, no momentum."""


def warm_up(schedule: float | Schedule, steps: int) -> Schedule:
    """Scale a rate by a line that reaches 1 at the `steps`-th iteration."""

    def rate(iteration: int) -> float:
        full = schedule(iteration) if callable(schedule) else schedule
        return full * min(1.0, (iteration + 1) / max(steps, 1))

    return rate


def cosine_decay(start: float, steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine from `start` to `end` over `steps` iterations, then `end`."""

    def rate(iteration: int) -> float:
        return end + (start - end) * (1 + math.cos(math.pi * min(iteration / steps, 1.0))) / 2

    return rate


def ema_rate(iteration: int, half_life: float, ramp: float = 0.05) -> float:
    """The rate for `move_toward` that gives an EMA this half-life, in iterations.

    Early on the half-life is only `ramp` times the iterations so far, so that the average of a
    short run is not mostly the initial weights. A ramp of 0 sets no such limit.
    """
    if ramp:
        half_life = min(half_life, ramp * (iteration + 1))
    return -math.expm1(-math.log(2) / half_life)
