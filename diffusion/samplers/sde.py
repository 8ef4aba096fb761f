"""Samplers with noise in their dynamics, for the processes on the straight path."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from diffusion.denoiser import Denoiser
from diffusion.processes.process import Schedule, euler_step
from diffusion.samplers.sampler import Sampler, Transition
from nnabla_core.config import VariantConfig

_MOVES_PER_LEVEL = 10
_FINAL_MOVES = 100


class EulerMaruyama(Sampler):
    """Euler-Maruyama for dx = drift dt + diffusion dW, on the straight path."""

    default_steps = 100

    @property
    def kind(self) -> str:
        """The process must give `Estimate.diffusion`."""
        return "sde"

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """The spread of dW. On the straight path, time passes as sigma falls."""
        return {"root_dt": np.sqrt(-np.diff(schedule.sigma))}

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """An Euler step along the drift, plus noise."""
        estimate = denoiser.estimate(x, transition.start)
        drifted = euler_step(x, estimate.data, transition.start, transition.end)
        return (
            drifted + estimate.diffusion * transition.coefficients["root_dt"] * transition.noise()
        )


class Langevin(Sampler):
    """Annealed Langevin dynamics: 10 moves at each of `steps` noise levels, and 100 at the data.

    This is algorithm 1 of Song and Ermon (2019).
    """

    class Config(VariantConfig):
        """Whether samples are helped along the path."""

        carry: bool = True
        """Move x along the path from each level to the next, at no extra evaluation.
        Without it, as published, samples lag behind and end too near the origin."""

    config: Config
    default_steps = 100

    @property
    def kind(self) -> str:
        """The process must give `Estimate.score`."""
        return "score"

    def expand(self, schedule: Schedule) -> Schedule:
        """Repeat each level, once for each move that starts from it."""
        repeats = [_MOVES_PER_LEVEL] * len(schedule) + [_FINAL_MOVES + 1]
        arrays = (schedule.times, schedule.alpha, schedule.sigma)
        return Schedule(*(array.repeat(repeats) for array in arrays))

    def coefficients(self, schedule: Schedule) -> dict[str, np.ndarray]:
        """The step size, which is 6e-5 ((1 - t + Δ) / Δ)² for 100 levels, and the carry."""
        t = schedule.alpha[:-1]
        levels = np.count_nonzero(np.diff(schedule.alpha))
        step_size = 0.6 * (1 - t + 1 / max(levels, 100)) ** 2
        carry = np.zeros(len(schedule))
        if self.config.carry:
            np.divide(np.diff(schedule.alpha), t, out=carry, where=t > 0)
        return {"step_size": step_size, "carry": carry}

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Climb the score, and add noise."""
        score = denoiser.estimate(x, transition.start).score
        step_size = transition.coefficients["step_size"]
        moved = x + step_size / 2 * score + step_size**0.5 * transition.noise()
        # Near the data the moves are too short to keep up with the path. So the last move of a
        # level also follows the path's velocity, (x + (1 - t) score) / t, to the next level.
        return moved + transition.coefficients["carry"] * (x + transition.start.sigma * score)
