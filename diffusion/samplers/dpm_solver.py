"""DPM-Solver++(2M) (Lu et al. 2022, algorithm 2)."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from diffusion.processes.process import Schedule
from diffusion.samplers.sampler import Sampler, Transition, euler_step
from diffusion.sampling.denoiser import Denoiser


class DpmSolver(Sampler):
    """DPM-Solver++(2M): deterministic, of second order, and one evaluation a step."""

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """How far to extrapolate: half of this step over the last one, in log(alpha / sigma)."""
        with np.errstate(divide="ignore"):  # a step from alpha = 0 is infinitely long
            lengths = np.diff(np.log(schedule.alpha[:-1] / schedule.sigma[:-1]))
        # The first step has no history, and the last one, to sigma = 0, is infinitely long.
        lead = np.zeros(len(schedule))
        lead[1:-1] = lengths[1:] / (2 * lengths[:-1])
        return {"lead": lead}

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """An Euler step, toward data extrapolated from this estimate and the previous one."""
        data = denoiser(x, transition.start)
        change = data - transition.recall("data")
        transition.remember("data", data)
        extrapolated = data + transition.coefficients["lead"] * change
        return euler_step(x, extrapolated, transition.start, transition.end)
