"""Students, which learn from a trained model, and distillation to a few steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.action_matching import ActionMatching
from diffusion.processes.ddpm import Ddpm
from diffusion.processes.edm import Edm
from diffusion.processes.flow import FlowMatching
from diffusion.processes.mean_flow import MeanFlow
from diffusion.processes.process import Estimate, NoiseLevel, Process, Schedule, euler_step
from diffusion.processes.score_matching import DenoisingScoreMatching
from nnabla_core import UserError, aligned, constant, detach
from nnabla_core.config import (
    Free,
    Input,
    ModelName,
    NonNegative,
    Positive,
    Registry,
    Tunable,
    VariantConfig,
)
from nnabla_core.graph import mean_per_example

TEACHING_PROCESSES: Registry[Process] = Registry(
    "teacher's process",
    Process,
    {
        "ddpm": Ddpm,
        "edm": Edm,
        "flow": FlowMatching,
        "meanflow": MeanFlow,
        "am": ActionMatching,
        "dsm": DenoisingScoreMatching,
    },
)
"""The built-in processes whose samples follow an ODE."""

_LEAST_NOISE_SHARE = 0.05  # in the loss's weight


class Student(Process):
    """A process that starts as a copy of a trained model, and learns from it. Implement `losses`.

    The run takes the teacher's network, weights, autoencoder and, by default, data.
    """

    class Config(VariantConfig):
        """The teacher."""

        # A run's facts hold the checksum of the teacher's weights, so its files may move.
        teacher: Free[Input[Optional[ModelName]]] = None
        """A run, a checkpoint, a Hub name or a diffusers folder. Only training reads it."""
        base: Any = TEACHING_PROCESSES.field("ddpm")
        """The teacher's process with its keys, which say what the output means. It is filled in."""

    teacher: Any
    """The `Teacher`, which training sets before it calls `prepare`."""

    def __init__(self, config: Any, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.base = TEACHING_PROCESSES.build(config.base, shape)
        for trait in ("output_channels", "times", "time_scale", "time_range", "clips_images"):
            setattr(self, trait, getattr(self.base, trait))
        self.export_obstacle = self.base.export_obstacle

    def schedule(self, steps: int) -> Schedule:
        """The teacher's noise levels."""
        return self.base.schedule(steps)

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """The student's output, read as the teacher's would be."""
        self.base.scope = self.scope
        return self.base.denoise(network, x, level)

    def predict(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """What the teacher's process would give."""
        self.base.scope = self.scope
        return self.base.predict(network, x, t)


class Distillation(Student):
    """Distillation: each of a few steps learns to end where many steps of the teacher would.

    This is multistep consistency distillation (Heek et al. 2024; Berthelot et al. 2023).
    """

    class Config(Student.Config):
        """The steps of the student and of the teacher."""

        steps: Annotated[int, Field(ge=1, le=64)] = 2
        """The steps in which the student samples."""
        teacher_steps: Tunable[Annotated[int, Field(ge=1, le=10_000)]] = 24
        """The teacher's steps that those replace. Fewer are learned sooner, and less exact."""
        guidance: Tunable[NonNegative] = 1.0
        """The teacher's classifier-free guidance, which the student then has built in."""
        huber: Tunable[Positive] = 0.01
        """An example's root mean square error counts as it is above this, and squared below."""

    config: Config
    default_sampler = "jump"
    supports = ("jump",)

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.default_jumps = config.steps

    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """The teacher makes one short move, and the student the rest of its step. The student's
        whole step must end in the same place."""
        config = self.config
        start, middle, end = self._drawn_levels(data)
        x = start.alpha * data + start.sigma * F.randn(shape=data.shape)

        taught = self.teacher.denoiser(conditions, config.guidance)(x, start)
        moved = euler_step(x, taught, start, middle)
        # After the teacher's last move there is no noise left, and `share` is 1.
        noisy = NoiseLevel(middle.alpha, F.maximum_scalar(middle.sigma, 1e-4))
        rest = self.denoise(network.frozen(), moved, noisy).data
        if self.teacher.recipe.clip:
            rest = F.clip_by_value(rest, -1, 1)
        # Two Euler steps end where one does that heads for this mix of their estimates.
        share = end.sigma / noisy.sigma * _pull(start, noisy) / _pull(start, end)
        share = share + F.equal_scalar(middle.sigma, 0)
        target = detach(rest + share * (taught - rest))

        # An error counts by how far it would move the end of the step.
        error = (self.denoise(network, x, start).data - target) * _pull(start, end)
        error = error / F.maximum_scalar(start.sigma, _LEAST_NOISE_SHARE)
        return {
            "loss": F.mean((mean_per_example(error**2) + config.huber**2) ** 0.5) - config.huber
        }

    def schedule(self, steps: int) -> Schedule:
        """The student's own steps, and no others. Its times are shares of noise."""
        if steps != self.config.steps:
            raise UserError(
                f"steps is {steps}, but this model was distilled to {self.config.steps}. "
                "Leave it out, or distil again with another process.steps."
            )
        sigma = self._noise_shares(moves=1)
        return Schedule(times=sigma, alpha=1 - sigma, sigma=sigma)

    def _drawn_levels(self, data: nn.Variable) -> list[NoiseLevel]:
        """For each example: where a teacher's move starts and ends, and where its step ends."""
        moves = max(round(self.config.teacher_steps / self.config.steps), 1)
        sigma = self._noise_shares(moves)
        ends = sigma[moves::moves].repeat(moves)
        table = constant(np.stack([sigma[:-1], sigma[1:], ends], axis=1))
        drawn = F.embed(F.randint(0, len(ends), data.shape[:1]), table)
        sigmas = [aligned(drawn[:, column], data) for column in range(3)]
        return [NoiseLevel(1 - one, one) for one in sigmas]

    def _noise_shares(self, moves: int) -> np.ndarray:
        """sigma / (alpha + sigma), with `moves` to a step, spaced as the teacher spaces them.

        They start where the teacher's own single step would, since its estimate is usable there.
        """
        first = _shares_of(self.base.schedule(1))[0]
        shares = _shares_of(self.base.schedule(min(100, self.base.max_steps or 100)))
        places = np.arange(len(shares))
        begin = np.interp(-first, -shares, places)
        wanted = np.linspace(begin, places[-1], moves * self.config.steps + 1)
        return np.append(np.interp(wanted[:-1], places, shares), 0.0)


def _shares_of(schedule: Schedule) -> np.ndarray:
    return schedule.sigma / (schedule.alpha + schedule.sigma)


def _pull(start: NoiseLevel, end: NoiseLevel) -> nn.Variable:
    """The weight of the estimated data in `euler_step`."""
    return end.alpha - end.sigma / start.sigma * start.alpha
