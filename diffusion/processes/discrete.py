"""Diffusion in discrete time: t = 0 is next to the data, and t = T - 1 is noise."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Callable, ClassVar

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes import solvers
from diffusion.processes.process import Net, Process, spread_times
from diffusion.processes.schedules import betas, spaced_times
from diffusion.processes.settings import ProcessConfig, SolverConfig
from diffusion.processes.table import Table
from nnabla_core import UserError, aligned, constant, detach

Lookup = Callable[[np.ndarray], nn.Variable]
"""From one value for each time, T - 1 first, to the value for each example."""


class Discrete(Process):
    samplers: ClassVar[Mapping[str, int | None]] = {"dpm-solver": 20, "ddim": 50, "ancestral": None}
    options = ("spacing", "times", "clip")
    time_scale = 1.0

    def __init__(self, config: ProcessConfig, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.T = config.timesteps
        self.last_time = self.T - 1
        self.signal = np.cumprod(1 - betas(config))
        if self.signal[-1] < 1e-60:
            raise UserError("process.betas are so large that the signal underflows. Lower them.")
        self.chain = self.levels(np.arange(self.T)[::-1])

    def levels(self, times: np.ndarray) -> solvers.Levels:
        """These times and then the data, which is called -1."""
        signal = np.append(self.signal[times], 1.0)
        return solvers.Levels(np.append(times, -1), signal, self.config.prediction)

    def losses(
        self, net: Net, data: nn.Variable, degraded: nn.Variable | None = None
    ) -> dict[str, nn.Variable]:
        t = F.minimum_scalar(F.floor(spread_times(data.shape[0]) * self.T), self.last_time)

        def at(values: np.ndarray) -> nn.Variable:
            return aligned(F.embed(t, constant(values[self.T - 1 :: -1, None])), data)

        alpha, sigma, noise = at(self.chain.alpha), at(self.chain.sigma), F.randn(shape=data.shape)
        x = alpha * data + sigma * noise
        prediction, share = split_output(net(x, t), data.shape[1])
        targets = {"epsilon": noise, "x0": data, "v": alpha * noise - sigma * data}
        simple = F.mean((prediction - targets[self.config.prediction]) ** 2)
        if share is None:
            return {"loss": simple}
        # The hybrid loss of Nichol and Dhariwal (2021): the bound trains the variance alone.
        bound = self.T * F.mean(self._bound_term(at, data, x, detach(prediction), share))
        loss = simple + self.config.vlb_weight * bound
        return {"loss": loss, "loss/simple": simple, "loss/vlb": bound}

    def _bound_term(
        self,
        at: Lookup,
        data: nn.Variable,
        x: nn.Variable,
        prediction: nn.Variable,
        share: nn.Variable,
    ) -> nn.Variable:
        """In bits: KL(posterior ‖ model), or at t = 0 the data's negative log-likelihood."""
        step, small = solvers.ddim(self.chain, eta=1.0), self.chain.posterior_variance
        small[-1] = small[-2]  # it is 0 at t = 0, which has no logarithm
        log_small = at(np.log(small))
        log_variance = log_small + share * at(np.log(self.chain.beta / small))
        a, b = self.chain.x0_coefficients()
        error = at(np.asarray(step.estimate)) * (data - at(a) * x - at(b) * prediction)
        ratio = log_small - log_variance
        kl = 0.5 * (F.exp(ratio) - ratio - 1 + error**2 * F.exp(-log_variance))
        if data.ndim == 4:
            nll = _pixel_nll(data, error, log_variance)
        else:
            nll = 0.5 * (math.log(2 * math.pi) + log_variance + error**2 * F.exp(-log_variance))
        first = at(self.chain.times == 0)
        return (first * nll + (1 - first) * kl) / math.log(2)

    def _table(self, sampler: str, solver: SolverConfig) -> Table:
        levels = self.levels(self._times(sampler, solver))
        if sampler == "ancestral":
            return solvers.ancestral(levels, self.config.variance)
        if sampler == "ddim":
            return solvers.ddim(levels, solver.eta, solver.raw_noise)
        return solvers.dpm_solver(levels)

    def _times(self, sampler: str, solver: SolverConfig) -> np.ndarray:
        if solver.times is None:
            steps = solver.steps or min(self.samplers[sampler] or self.T, self.T)
            if steps > self.T:
                raise UserError(f"steps is {steps}, but this model has only {self.T} times.")
            return spaced_times(self.T, steps, solver.spacing or "quadratic")
        if solver.steps or solver.spacing:
            raise UserError("times replaces steps and spacing. Give one or the other.")
        if not solver.times or (np.diff([self.T, *solver.times]) >= 0).any():
            raise UserError(f"times is {list(solver.times)}; they must fall, from below {self.T}.")
        return np.array(solver.times)


def split_output(output: nn.Variable, channels: int) -> tuple[nn.Variable, nn.Variable | None]:
    """(the prediction; if the variance is learned, its share of the way from small to large)."""
    if output.shape[1] == channels:
        return output, None
    return output[:, :channels], (output[:, channels:] + 1) * 0.5


def _pixel_nll(data: nn.Variable, error: nn.Variable, log_variance: nn.Variable) -> nn.Variable:
    """Of a Gaussian rounded to 256 levels. The first and the last level take the tails."""
    scale = F.exp(-0.5 * log_variance) / math.sqrt(2)
    upper, lower = (F.erf((error + edge / 255) * scale) for edge in (1, -1))
    top, bottom = F.greater_scalar(data, 0.999), F.less_scalar(data, -0.999)
    mass = 0.5 * (top + (1 - top) * upper + bottom - (1 - bottom) * lower)
    return -F.log(F.maximum_scalar(mass, 1e-12))
