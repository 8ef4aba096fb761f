"""The Euler-Maruyama method, for a process that has noise in its dynamics."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from diffusion.processes.process import Schedule
from diffusion.samplers.sampler import Sampler, Transition, euler_step
from diffusion.sampling.denoiser import Denoiser


class EulerMaruyama(Sampler):
    """Euler-Maruyama for dx = drift dt + diffusion dW, on the straight path."""

    default_steps = 100

    @property
    def kind(self) -> str:
        """It needs `Estimate.diffusion`."""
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
