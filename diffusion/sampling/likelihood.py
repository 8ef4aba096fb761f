"""Log-likelihood along an ODE: log N(x(0)) - ∫ div f dt (Chen et al. 2018, theorem 1)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import nnabla as nn
import numpy as np

from diffusion.denoiser import condition_inputs
from diffusion.networks.network import Network
from diffusion.processes.continuous import probed_divergence
from diffusion.processes.process import Process
from diffusion.sampling.inputs import Streams
from nnabla_core import Engine, Step, watch
from nnabla_core.io import progress

_EXACT_UP_TO = 8


class Likelihood:
    """Carries batches of one size from the data back to the noise, and tracks their density."""

    def __init__(self, engine: Engine, network: Network, process: Process, batch: int) -> None:
        self._process = process
        conditions = condition_inputs(process, batch)
        x = nn.Variable((batch, *process.shape))
        t = nn.Variable((batch,))
        probe = nn.Variable(x.shape)
        watched = watch(x)
        velocity = process.velocity(partial(network, **conditions), watched, t)
        outputs = {"velocity": velocity, "divergence": probed_divergence(velocity, watched, probe)}
        inputs = {"x": x, "t": t, "probe": probe, **conditions}
        self._step = engine.compile(Step("likelihood", inputs, outputs))

    def __call__(
        self,
        x: np.ndarray,
        conditions: Mapping[str, np.ndarray],
        rows: np.ndarray,
        steps: int,
        seed: int,
    ) -> np.ndarray:
        """The log-density (B,) of x, in nats. `rows` and `seed` decide the random probes."""
        times = self._process.schedule(steps).times[::-1]
        log_density = np.zeros(len(x))
        for probe in _probes(seed, rows, x.shape[1:]):
            noise, integral = self._integrate(x, times, {**conditions, "probe": probe})
            log_density += integral  # time ran backward, which flips the sign
        squares = noise.reshape(len(x), -1) ** 2
        return log_density - 0.5 * (squares + math.log(2 * math.pi)).sum(1)

    def _integrate(
        self, x: np.ndarray, times: np.ndarray, inputs: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """(where x ends; the integral of the divergence), by two-step Adams-Bashforth."""
        lengths = np.diff(times)
        leads = np.append(0, lengths[1:] / (2 * lengths[:-1]))
        totals = {"velocity": x.astype(np.float64), "divergence": np.zeros(len(x))}
        previous = {name: np.zeros_like(total) for name, total in totals.items()}
        for t, length, lead in progress(zip(times, lengths, leads), "Likelihood", len(lengths)):
            outputs = self._step(x=totals["velocity"], t=np.full(len(x), t), **inputs)
            for name, total in totals.items():
                slope = np.asarray(outputs[name], np.float64)
                total += length * (slope + lead * (slope - previous[name]))
                previous[name] = slope
        return totals["velocity"], totals["divergence"]


def _probes(seed: int, rows: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Batches of v, over which vᵀJv sums to the trace of J: exactly, or in the mean."""
    size = math.prod(shape)
    if size > _EXACT_UP_TO:
        draws = Streams([seed], rows.max() + 1).normal("probe", rows, shape)
        return [np.where(next(draws) < 0, -1, 1)]
    return [np.broadcast_to(axis.reshape(shape), (len(rows), *shape)) for axis in np.eye(size)]
