"""The objectives of Neklyudov et al. (2023). In all of them t = 0 is noise and t = 1 is data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes import solvers
from diffusion.processes.process import Net, Process, spread_times
from diffusion.processes.settings import SolverConfig
from diffusion.processes.table import Table
from nnabla_core import aligned, constant, grad, sum_per_example, watch


class Continuous(Process):
    # The losses that differentiate by t grow noisy with the embedding's highest frequency.
    time_scale = 10.0

    def losses(
        self, net: Net, data: nn.Variable, degraded: nn.Variable | None = None
    ) -> dict[str, nn.Variable]:
        start = F.randn(shape=data.shape)
        if degraded is not None:
            start = degraded + constant(self.path.spread) * start
        each = self.example_losses(net, start, data, spread_times(data.shape[0]))
        return {"loss": F.mean(each) / math.prod(self.shape)}

    def example_losses(
        self, net: Net, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        raise NotImplementedError

    def _steps(self, sampler: str, solver: SolverConfig) -> int:
        return solver.steps or self.samplers[sampler] or 1


class Flow(Continuous):
    """A process whose samples follow an ODE, and so have a likelihood."""

    def velocity(self, net: Net, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        raise NotImplementedError

    def grid(self, steps: int) -> np.ndarray:
        """steps + 1 times, from the noise to the data."""
        return np.linspace(0, 1, steps + 1)


class _Action(Continuous):
    """The network is the scalar s(t, x) = <U(t, x), x>, and samples drift along ∇s."""

    def example_losses(
        self, net: Net, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        # x and t as one variable, so that one backward pass gives both derivatives.
        both = watch(F.concatenate(_flat(between(start, data, t)), _flat(t), axis=1))
        s = action(net, F.reshape(both[:, :-1], data.shape), both[:, -1])
        derivatives = grad(s, both)
        drift, ds_dt = derivatives[:, :-1], derivatives[:, -1]
        energy = 0.5 * sum_per_example(drift**2) + self._entropy_term(derivatives, both, t)
        falling = self.config.weighting == "falling"
        w = 1 - t if falling else 1.0
        if self.config.paired:
            # The terms at t = 0 and 1 are -∫ d(w s)/dt along this example's path. Written so, all
            # but one part of that derivative cancels.
            return w * (energy - sum_per_example(drift * _flat(data - start)))
        shared = action(net, start, F.constant(0, t.shape)) + w * (ds_dt + energy)
        # Falling, w(1) = 0 and w' = -1. Uniform, w(1) = 1 and w' = 0.
        return shared - (s if falling else action(net, data, F.constant(1, t.shape)))

    def _entropy_term(self, derivatives: nn.Variable, both: nn.Variable, t: nn.Variable) -> Any:
        return 0.0

    def field(self, net: Net, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        x = watch(x)
        return grad(action(net, x, t), x)


class ActionMatching(_Action, Flow):
    samplers: ClassVar[Mapping[str, int | None]] = {"ode": 100}

    def velocity(self, net: Net, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        return self.field(net, x, t)

    def _table(self, sampler: str, solver: SolverConfig) -> Table:
        return _euler(self._steps(sampler, solver), sigma=0.0)


class StochasticActionMatching(_Action):
    samplers: ClassVar[Mapping[str, int | None]] = {"sde": 100}

    def sigma(self, t: Any) -> Any:
        return self.config.sigma * (1 - t * float(self.config.anneal))

    def _entropy_term(self, derivatives: nn.Variable, both: nn.Variable, t: nn.Variable) -> Any:
        """½ sigma² Δs"""
        batch, size = both.shape
        probe = F.concatenate(signs((batch, size - 1)), F.constant(0, (batch, 1)), axis=1)
        return 0.5 * self.sigma(t) ** 2 * probed_divergence(derivatives, both, probe)

    def _table(self, sampler: str, solver: SolverConfig) -> Table:
        steps = self._steps(sampler, solver)
        return _euler(steps, self.sigma(np.arange(steps) / steps))


class SlicedScoreMatching(Continuous):
    """The network is the score of the straight path."""

    samplers: ClassVar[Mapping[str, int | None]] = {"langevin": 100}
    options = ("carry",)
    MOVES_PER_LEVEL, FINAL_MOVES = 10, 100

    def example_losses(
        self, net: Net, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        x = watch(between(start, data, t))
        u = net(x, t)
        return (1 - t) ** 2 * (probed_divergence(u, x, signs(x.shape)) + sum_per_example(u**2) / 2)

    def _table(self, sampler: str, solver: SolverConfig) -> Table:
        """Annealed Langevin dynamics. With 100 levels, eta is 6e-5 ((1 - t + Δ) / Δ)²."""
        levels = self._steps(sampler, solver)
        moves = [self.MOVES_PER_LEVEL] * levels + [self.FINAL_MOVES]
        t = np.linspace(0, 1, levels + 1).repeat(moves)
        eta = 0.6 * (1 - t + 1 / max(levels, 100)) ** 2
        scale = 1 / np.maximum(t, 1 / levels)  # Tweedie's formula says nothing at t = 0
        times = np.append(t, 1)
        # Near the data the moves are too short to keep up with the path. So the last move of a
        # level also follows the path's velocity, (x + (1 - t) score) / t, to the next level.
        carry = np.diff(times) * scale * (t > 0) * solver.carry
        field = eta / 2 + carry * (1 - t)
        return Table(times, scale, scale * (1 - t) ** 2, 1 + carry, field, noise=eta**0.5)


class DenoisingScoreMatching(Flow):
    """The network predicts the noise on the variance-preserving path."""

    samplers: ClassVar[Mapping[str, int | None]] = {"ode": 100, "dpm-solver": 20}
    options = ("clip",)
    time_scale = 100.0
    BETA_MIN, BETA_MAX, END = 0.1, 20.0, 1 - 1e-4

    def example_losses(
        self, net: Net, start: nn.Variable, data: nn.Variable, t: nn.Variable
    ) -> nn.Variable:
        t = t * self.END
        signal = aligned(F.exp(self._log_signal(t)), data)
        x = signal**0.5 * data + (1 - signal) ** 0.5 * start
        return sum_per_example((start - net(x, t)) ** 2)

    def velocity(self, net: Net, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The probability-flow ODE: ½ beta (x + score)."""
        beta = self.BETA_MIN + (self.BETA_MAX - self.BETA_MIN) * (1 - t)
        sigma = (1 - F.exp(self._log_signal(t))) ** 0.5
        return aligned(0.5 * beta, x) * (x - net(x, t) / aligned(sigma, x))

    def grid(self, steps: int) -> np.ndarray:
        """Denser near the data, where sigma changes like the root of the time left."""
        return self.END * (1 - np.linspace(1, 0, steps + 1) ** 2)

    def _log_signal(self, t: Any) -> Any:
        return -self.BETA_MIN * (1 - t) - 0.5 * (self.BETA_MAX - self.BETA_MIN) * (1 - t) ** 2

    def _table(self, sampler: str, solver: SolverConfig) -> Table:
        """DDIM is Euler's method for this ODE, with its linear part solved exactly."""
        times = self.grid(self._steps(sampler, solver))
        levels = solvers.Levels(times, np.exp(self._log_signal(times)), "epsilon")
        return solvers.ddim(levels) if sampler == "ode" else solvers.dpm_solver(levels)


def action(net: Net, x: nn.Variable, t: nn.Variable) -> nn.Variable:
    return sum_per_example(net(x, t) * x)


def between(start: nn.Variable, data: nn.Variable, t: nn.Variable) -> nn.Variable:
    return start + aligned(t, data) * (data - start)


def signs(shape: tuple[int, ...]) -> nn.Variable:
    return 2 * F.randint(0, 2, shape) - 1


def probed_divergence(u: nn.Variable, x: nn.Variable, probe: nn.Variable) -> nn.Variable:
    """vᵀ(∂u/∂x)v = <v, ∇<v, u>>, whose mean over random signs v is the divergence."""
    return sum_per_example(probe * grad(probe * u, x))


def _flat(x: nn.Variable) -> nn.Variable:
    return F.reshape(x, (x.shape[0], -1))


def _euler(steps: int, sigma: Any) -> Table:
    """Euler-Maruyama for dx = f dt + sigma dW. x0 is where a straight line would end."""
    times, dt = np.linspace(0, 1, steps + 1), 1 / steps
    return Table(times, 1.0, 1 - times[:-1], field=dt, noise=sigma * dt**0.5)
