"""Deterministic samplers, which solve the probability-flow ODE."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from diffusion.denoiser import Denoiser
from diffusion.processes.process import Schedule, euler_step
from diffusion.samplers.sampler import Sampler, Transition

_LONGEST_CORRECTED_MOVE = 50  # as the factor by which sigma falls


class Euler(Sampler):
    """Euler's method: deterministic, of first order, and one evaluation a step."""

    default_steps = 100

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Head for the denoised batch."""
        return euler_step(x, denoiser(x, transition.start), transition.start, transition.end)


class Jump(Sampler):
    """Whole moves of a few-step model, which is told where each ends. One evaluation a step."""

    @property
    def kind(self) -> str:
        """The process must have been trained for long moves."""
        return "jump"

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Head for the point that the model aims at for this move."""
        aim = denoiser(x, transition.start, transition.end)
        return euler_step(x, aim, transition.start, transition.end)


class Heun(Sampler):
    """Heun's method: deterministic, of second order, and two evaluations a step but the last.

    This is algorithm 1 of Karras et al. (2022).
    """

    default_steps = 18

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """Which moves are corrected. Over a very long move, the correction only amplifies noise.

        On EDM's levels, where alpha is 1, all are, so that results compare with the paper's.
        """
        is_short = schedule.sigma[:-1] < _LONGEST_CORRECTED_MOVE * schedule.sigma[1:]
        return {"corrected": is_short | (schedule.alpha == 1).all()}

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Make an Euler step, and make it again with the mean of the slopes at its two ends."""
        start = transition.start
        end = transition.end
        first = denoiser(x, start)
        second = denoiser(euler_step(x, first, start, end), end)
        # A slope is (x - data) / sigma, so the mean of the two is the slope toward this estimate.
        # Written so, the move stays accurate where alpha is near 0.
        weight = transition.coefficients["corrected"] * start.sigma / (2 * end.sigma)
        data = first + weight * (second - first)
        return euler_step(x, data, start, end)

    def last_move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """An Euler step alone, because there is no slope at sigma = 0."""
        return euler_step(x, denoiser(x, transition.start), transition.start, transition.end)


class DpmSolver(Sampler):
    """DPM-Solver++(2M): deterministic, of second order, and one evaluation a step.

    This is algorithm 2 of Lu et al. (2022).
    """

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
