"""Solvers for x = alpha x0 + sigma noise, each a table for the sample loop."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffusion.processes.settings import Prediction, Variance
from diffusion.processes.table import Table


class Levels(NamedTuple):
    """The noise levels that a sampler visits, and then the one at which it ends."""

    times: np.ndarray
    signal: np.ndarray
    """alpha², and 1 - sigma²."""
    prediction: Prediction

    @property
    def alpha(self) -> np.ndarray:
        return np.sqrt(self.signal)

    @property
    def sigma(self) -> np.ndarray:
        return np.sqrt(1 - self.signal)

    @property
    def beta(self) -> np.ndarray:
        """Of the forward step from each level's successor to it."""
        return 1 - self.signal[:-1] / self.signal[1:]

    @property
    def posterior_variance(self) -> np.ndarray:
        return self.beta * (1 - self.signal[1:]) / (1 - self.signal[:-1])

    def x0_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """(a, b) with x0 = a x + b output."""
        alpha, sigma = self.alpha[:-1], self.sigma[:-1]
        return {
            "epsilon": (1 / alpha, -sigma / alpha),
            "x0": (np.zeros_like(alpha), np.ones_like(alpha)),
            "v": (alpha, -sigma),
        }[self.prediction]


def ddim(levels: Levels, eta: float = 0.0, raw_noise: bool = False) -> Table:
    """Song et al. (2021), equation 12: x <- alpha' x0 + direction * epsilon + noise * z."""
    alpha, sigma, (a, b) = levels.alpha, levels.sigma, levels.x0_coefficients()
    noise = eta * np.sqrt(levels.posterior_variance)
    # epsilon = (x - alpha x0) / sigma
    keep = np.sqrt(np.maximum(sigma[1:] ** 2 - noise**2, 0)) / sigma[:-1]
    less_x0 = keep * alpha[:-1]
    if raw_noise:
        return Table(levels.times, a, b, keep - less_x0 * a, -less_x0 * b, alpha[1:], noise=noise)
    return Table(levels.times, a, b, keep, estimate=alpha[1:] - less_x0, noise=noise)


def ancestral(levels: Levels, variance: Variance) -> Table:
    """Ho et al. (2020), algorithm 2, on any subset of the times. The last step adds no noise."""
    table, small = ddim(levels, eta=1.0), levels.posterior_variance[:-1]
    log_range = np.append(0.5 * np.log(levels.beta[:-1] / small), 0.0)
    if variance == "large":
        return replace(table, noise=table.noise * np.exp(log_range))
    return replace(table, log_range=log_range if variance == "learned" else 0.0)


def dpm_solver(levels: Levels) -> Table:
    """DPM-Solver++(2M) of Lu et al. (2022): DDIM with x0 extrapolated from the last two."""
    table = ddim(levels)
    h = np.diff(np.log(levels.alpha[:-1] / levels.sigma[:-1]))
    # The first step has no history, and the last one, to sigma = 0, is infinitely long.
    lead = np.zeros(len(table))
    lead[1:-1] = h[1:] / (2 * h[:-1])
    return replace(table, estimate=table.estimate * (1 + lead), previous=-table.estimate * lead)
