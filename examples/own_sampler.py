"""A sampler of your own, in one file: the explicit midpoint method, of second order.

python examples/own_sampler.py                        trains a tiny model, and compares samplers
nnabla-lab diffusion sample RUN sampler=own_sampler:Midpoint sampler.fraction=0.6
nnabla-lab diffusion train eval.sampler=own_sampler:Midpoint

Run the last two in the folder of this file, or put that folder on PYTHONPATH.
"""

from __future__ import annotations

import sys
from typing import Annotated

import diffusion  # before nnabla, which it imports quietly

# isort: split

import nnabla as nn
import numpy as np
from pydantic import Field

from diffusion import Denoiser, NoiseLevel, Sampler, Transition, euler_step
from nnabla_core.config import VariantConfig


class Midpoint(Sampler):
    """Look at the data from part of the way to the next noise level, then make the whole move."""

    class Config(VariantConfig):
        """Its keys are checked and listed like any other."""

        fraction: Annotated[float, Field(gt=0, lt=1)] = 0.5
        """How far along the move the second evaluation is."""

    config: Config
    default_steps = 10

    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Build one move as a graph. It is compiled once, and run for every step."""
        start = transition.start
        end = transition.end
        fraction = self.config.fraction
        middle = NoiseLevel(
            alpha=start.alpha + fraction * (end.alpha - start.alpha),
            sigma=start.sigma + fraction * (end.sigma - start.sigma),
        )
        first = denoiser(x, start)
        second = denoiser(euler_step(x, first, start, middle), middle)
        data = first + (second - first) / (2 * fraction)  # extended to the middle of the move
        return euler_step(x, data, start, end)


def main(overrides: list[str]) -> None:
    """Train a small model of points, and see how near few steps come to many."""
    tiny = ["run.dir=runs/own_sampler", "run.steps=300", "run.engine=nnabla"]
    model = diffusion.train("diffusion/points", [*tiny, *overrides])

    exact = model.sample(100, sampler="dpm-solver", steps=200)
    for name, sampler, steps in [("ddim", "ddim", 20), ("midpoint", Midpoint, 10)]:
        trace = model.trace(100, sampler=sampler, steps=steps)
        error = np.abs(trace.samples - exact).mean()
        print(f"{name}: error {error:.4f} after {trace.evaluations} evaluations")


if __name__ == "__main__":
    main(sys.argv[1:])
