"""Log-likelihood along an ODE: log N(x(0)) - ∫ div f dt."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from diffusion.noise import normal_draws
from diffusion.processes.table import Table

_EXACT_UP_TO = 8


def adams_bashforth(times: np.ndarray) -> Table:
    """The two-step method for dx = f dt. The loop's x0 holds f, so `previous` is the last f."""
    h = np.diff(times)
    lead = np.append(0, h[1:] / (2 * h[:-1]))
    return Table(times, 0.0, 1.0, estimate=h * (1 + lead), previous=-h * lead)


def probes(seed: int, indices: Sequence[int], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Batches of v, over which vᵀJv sums to the trace of J: exactly, or in the mean."""
    size = math.prod(shape)
    if size > _EXACT_UP_TO:
        return [np.where(next(normal_draws(seed, "probe", indices, shape)) < 0, -1, 1)]
    return [np.broadcast_to(axis.reshape(shape), (len(indices), *shape)) for axis in np.eye(size)]


def integrate(table: Table, steps: Iterable[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """(log N of where x ends; the divergence, integrated by the method that moved x)."""
    weights = table.estimate + np.append(np.asarray(table.previous)[1:], 0)
    total = np.zeros(1)
    for outputs, weight in zip(steps, weights):
        total = total + weight * np.asarray(outputs["divergence"], np.float64)
    end = np.asarray(outputs["x"], np.float64).reshape(len(total), -1)
    return -0.5 * (end**2 + math.log(2 * math.pi)).sum(1), total
