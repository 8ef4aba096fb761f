"""Noise schedules in discrete time, in float64, and the times that a sampler visits."""

from __future__ import annotations

import numpy as np

from diffusion.processes.settings import ProcessConfig, Spacing

_LARGEST_BETA = 0.999


def betas(config: ProcessConfig) -> np.ndarray:
    T = config.timesteps
    if config.schedule == "cosine":
        signal = np.cos((np.arange(T + 1) / T + 0.008) / 1.008 * np.pi / 2) ** 2
        values = 1 - signal[1:] / signal[:-1]
    else:
        power = 2 if config.schedule == "scaled_linear" else 1
        first, last = config.betas or (0.1 / T, 20 / T)
        values = np.linspace(first ** (1 / power), last ** (1 / power), T) ** power
    return np.minimum(values, _LARGEST_BETA)


def spaced_times(T: int, steps: int, spacing: Spacing) -> np.ndarray:
    """`steps` different times, falling from T - 1."""
    if spacing == "trailing" or steps == 1:
        return np.rint(T - np.arange(steps) * (T / steps)).astype(int) - 1
    index = np.arange(steps)[::-1]
    power = 2 if spacing == "quadratic" else 1
    # Only the slack is spread out, so that no two times round to the same one.
    return index + np.rint((T - steps) * (index / (steps - 1)) ** power).astype(int)
