"""Students, which learn from a trained model, and distillation to a few steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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
from diffusion.processes.process import Estimate, NoiseLevel, Process, Schedule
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

    This is the target of progressive distillation (Salimans and Ho 2022), reached in one round.
    A target that leans on the student, as consistency distillation's does, diverges under Muon.
    """

    class Config(Student.Config):
        """The steps of the student and of the teacher."""

        steps: Annotated[int, Field(ge=1, le=64)] = 2
        """The steps in which the student samples."""
        teacher_steps: Tunable[Annotated[int, Field(ge=1, le=256)]] = 16
        """The teacher's steps that those replace. An iteration makes those of one step."""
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
        """The error in the mean velocity of one of the student's steps, against the teacher's."""
        config = self.config
        moves = math.ceil(config.teacher_steps / config.steps)
        shares = self._noise_shares(moves)
        table = np.stack([shares[k * moves : (k + 1) * moves + 1] for k in range(config.steps)])
        drawn = F.embed(F.randint(0, config.steps, data.shape[:1]), constant(table))
        sigmas = [aligned(drawn[:, move], data) for move in range(moves + 1)]

        start = NoiseLevel(1 - sigmas[0], sigmas[0])
        x = start.alpha * data + start.sigma * F.randn(shape=data.shape)
        end = _followed(self.teacher.denoiser(conditions, config.guidance), x, sigmas)
        target = detach((end - x) / (sigmas[0] - sigmas[-1]))
        velocity = (self.denoise(network, x, start).data - x) / start.sigma
        errors = (mean_per_example((velocity - target) ** 2) + config.huber**2) ** 0.5
        return {"loss": F.mean(errors) - config.huber}

    def schedule(self, steps: int) -> Schedule:
        """The student's own steps, and no others. Its times are shares of noise."""
        if steps != self.config.steps:
            raise UserError(
                f"steps is {steps}, but this model was distilled to {self.config.steps}. "
                "Leave it out, or distil again with another process.steps."
            )
        sigma = self._noise_shares(moves=1)
        return Schedule(times=sigma, alpha=1 - sigma, sigma=sigma)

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


def _followed(denoiser: Any, x: nn.Variable, sigmas: Sequence[nn.Variable]) -> nn.Variable:
    """Carry x along the ODE, through levels with alpha = 1 - sigma, by two-step Adams-Bashforth."""
    previous = None
    for sigma, following in zip(sigmas, sigmas[1:]):
        velocity = (denoiser(x, NoiseLevel(1 - sigma, sigma)) - x) / sigma
        length = sigma - following
        x = x + length * velocity
        if previous is not None:
            x = x + length**2 / (2 * previous[0]) * (velocity - previous[1])
        previous = (length, velocity)
    return x
