"""Log-likelihood along an ODE: log N(x(0)) - ∫ div f dt (Chen et al. 2018, theorem 1)."""

from __future__ import annotations

import math
from typing import Any, Callable

import nnabla as nn
import numpy as np

from diffusion.networks.bound import BoundNetwork
from diffusion.networks.network import Network
from diffusion.processes.continuous import probed_divergence
from diffusion.processes.process import Process
from diffusion.sampling.inputs import Streams
from nnabla_core import watch
from nnabla_core.io import progress

_EXACT_UP_TO = 8


def velocity_and_divergence(
    network: Network,
    process: Process,
    x: nn.Variable,
    t: nn.Variable,
    probe: nn.Variable,
    **conditions: nn.Variable,
) -> dict[str, nn.Variable]:
    """The graph of the ODE's velocity at x (B, ...), and of its divergence along `probe`."""
    x = watch(x)
    with process.scope:
        velocity = process.velocity(BoundNetwork(network, conditions), x, t)
    return {"velocity": velocity, "divergence": probed_divergence(velocity, x, probe)}


def log_density(
    slopes: Callable[..., Any], x: np.ndarray, times: np.ndarray, seed: int
) -> np.ndarray:
    """The log-density (N,) of x in nats, by carrying it back to the noise through `times`.

    `slopes` computes `velocity_and_divergence`. The method is two-step Adams-Bashforth.
    """
    lengths = np.diff(times)
    leads = np.append(0, lengths[1:] / (2 * lengths[:-1]))
    integral = np.zeros(len(x))  # of the divergence; time runs backward, which flips its sign
    for probe in _probes(seed, len(x), x.shape[1:]):
        totals = {"velocity": x.astype(np.float64), "divergence": integral}
        previous = {name: np.zeros_like(total) for name, total in totals.items()}
        for t, length, lead in progress(zip(times, lengths, leads), "Likelihood", len(lengths)):
            outputs = slopes(x=totals["velocity"], t=np.full(len(x), t), probe=probe)
            for name, total in totals.items():
                slope = outputs[name].astype(np.float64)
                total += length * (slope + lead * (slope - previous[name]))
                previous[name] = slope
    noise = totals["velocity"].reshape(len(x), math.prod(x.shape[1:]))
    return integral - 0.5 * (noise**2 + math.log(2 * math.pi)).sum(1)


def _probes(seed: int, count: int, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Batches of v, over which vᵀJv sums to the trace of J: exactly, or in the mean."""
    size = math.prod(shape)
    if size > _EXACT_UP_TO:
        draws = Streams([seed], count).normal("probe", range(count), shape)
        return [np.where(next(draws) < 0, -1, 1)]
    return [np.broadcast_to(axis.reshape(shape), (count, *shape)) for axis in np.eye(size)]
