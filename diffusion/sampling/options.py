"""The keys that choose how to sample, and the plan that they come to for one model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Callable, Optional

import nnabla as nn
import numpy as np
from pydantic import Field, model_validator

from diffusion.processes.process import NoiseLevel, Process, Schedule, Spacing
from diffusion.samplers import SAMPLERS
from diffusion.samplers.sampler import Sampler, Transition
from nnabla_core import Config, GraphError, UserError
from nnabla_core.config import (
    BatchSize,
    Fraction,
    ModelName,
    Natural,
    NonNegative,
    Seed,
    Seeds,
    VariantConfig,
)

StepCount = Annotated[int, Field(ge=1, le=100_000)]

_STEPS_FOR_EVERY_LEVEL = 1000  # in continuous time


class PlanOptions(Config):
    """The keys that decide the way from a given noise to its sample."""

    sampler: VariantConfig = SAMPLERS.field("auto")
    """By default the process's own: dpm-solver for ddpm, heun for edm and flow, ode for am and
    dsm, sde for sam, langevin for ssm, and jump for meanflow and distilled. With a mask, ddim with
    eta=1."""
    steps: Optional[StepCount] = None
    """Steps of the sampler; for langevin, noise levels. By default 20 for dpm-solver, 18 for heun,
    50 for ddim, T for ancestral, 1 or the distilled number for jump, and 100 for the rest."""
    spacing: Optional[Spacing] = None
    """ddpm: which times are visited. By default process.spacing, but trailing for three steps or
    fewer of a model that predicts the noise."""
    times: Optional[tuple[Natural, ...]] = None
    """ddpm: the times to visit, falling, instead of steps and spacing."""
    clip: Optional[bool] = None
    """Clip the predicted x0 to [-1, 1]. By default, for ddpm on images."""
    guidance: NonNegative = 1.0
    """Classifier-free guidance: 0 ignores the conditions, 1 is plain sampling, more exaggerates.
    A model's conditions may set another default."""
    guidance_interval: Optional[tuple[NonNegative, NonNegative]] = None
    """Guide only while sigma / alpha, which is EDM's sigma, is above the first of these and at most
    the second, as in [0.28,5.42]."""
    guide: Optional[ModelName] = None
    """Autoguidance: guide away from this weaker model, such as an early checkpoint, instead of
    from the unconditional one."""

    @model_validator(mode="after")
    def _check_interval(self) -> PlanOptions:
        if self.guidance_interval and self.guidance_interval[0] >= self.guidance_interval[1]:
            raise ValueError("guidance_interval must rise, as in [0.28,5.42]")
        return self


class SampleOptions(PlanOptions):
    """The keys of every command and method that samples."""

    seed: Seed = 0
    """Decides all noise, and the classes when no label is given."""
    batch_size: Optional[BatchSize] = None
    """The most samples computed at once. It changes them only by rounding."""


class TraceOptions(SampleOptions):
    """The keys that the sample command and `Diffusion.sample` add."""

    seeds: Optional[Seeds] = None
    """One sample for each of these, as in 1,5,10-20: the first that `seed` would give."""
    strength: Optional[Fraction] = None
    """How much of the image is redone, from 0 to 1: the share of noise that it starts with.
    By default 0.5, or 1 with a mask."""


@dataclass(frozen=True)
class SamplingPlan:
    """A sampler and the noise levels that it will visit. Its length is the number of moves."""

    sampler: Sampler
    schedule: Schedule
    coefficients: dict[str, np.ndarray]
    """The sampler's own numbers for each move."""
    clip: bool

    def __len__(self) -> int:
        return len(self.schedule)

    @property
    def times(self) -> np.ndarray:
        """The time at the start of each move, and at the end of the last."""
        return self.schedule.times

    def move_numbers(self) -> np.ndarray:
        """For each move: alpha and sigma at its start and at its end, then the coefficients."""
        alpha = self.schedule.alpha
        sigma = self.schedule.sigma
        levels = [alpha[:-1], sigma[:-1], alpha[1:], sigma[1:]]
        return np.stack([*levels, *self.coefficients.values()], axis=1)

    def transition(
        self,
        numbers: Sequence[nn.Variable],
        shape: tuple[int, ...],
        memory: Callable[[str], nn.Variable],
    ) -> Transition:
        """What one move is given, from a Variable for each of its `move_numbers`."""
        coefficients = dict(zip(self.coefficients, numbers[4:]))
        return Transition(
            NoiseLevel(*numbers[:2]), NoiseLevel(*numbers[2:4]), coefficients, shape, memory
        )


def arguments_of(config: SampleOptions, keys: type[SampleOptions]) -> dict[str, Any]:
    """A command's values for the `keys` that `Diffusion.sample` takes too."""
    return {key: getattr(config, key) for key in keys.model_fields}


def make_plan(options: SampleOptions, process: Process, usual_clip: bool) -> SamplingPlan:
    """Fill in the model's defaults, and refuse options that do not apply to its process."""
    sampler = SAMPLERS.build(SAMPLERS.resolved(options.sampler, default=process.default_sampler))
    if sampler.kind not in process.supports:
        raise UserError(
            f"sampler={sampler.config.name} does not apply to process={process.config.name}. "
            f"Choose {' or '.join(_samplers_for(process))}."
        )
    if options.clip is not None and not process.has_denoiser:
        raise UserError(f"clip does not apply to process={process.config.name}. Leave it out.")

    schedule = sampler.expand(_schedule(options, process, sampler))
    return plan_over(schedule, sampler, usual_clip if options.clip is None else options.clip)


def plan_over(schedule: Schedule, sampler: Sampler, clip: bool) -> SamplingPlan:
    """The plan in which the sampler visits exactly these levels."""
    coefficients = dict(sampler.coefficients(schedule))
    for name, values in coefficients.items():
        if np.shape(values) != (len(schedule),):
            raise GraphError(
                f"The coefficient '{name}' of {sampler.config.name} has shape {np.shape(values)}, "
                f"and there are {len(schedule)} moves."
            )
    return SamplingPlan(sampler, schedule, coefficients, clip)


def _schedule(options: SampleOptions, process: Process, sampler: Sampler) -> Schedule:
    if options.times is not None:
        if options.steps or options.spacing:
            raise UserError("times replaces steps and spacing. Give one or the other.")
        return process.schedule_at(options.times)

    usual = sampler.default_steps or process.max_steps or _STEPS_FOR_EVERY_LEVEL
    if sampler.kind == "jump":
        usual = process.default_jumps
    steps = options.steps or min(usual, process.max_steps or usual)
    if process.max_steps is not None and steps > process.max_steps:
        raise UserError(f"steps is {steps}, but this model has only {process.max_steps} times.")
    if options.spacing is None:
        return process.schedule(steps)
    return process.spaced_schedule(steps, options.spacing)


def _samplers_for(process: Process) -> list[str]:
    """The built-in samplers that apply, at their default settings."""
    return [
        name
        for name, variant in SAMPLERS.built_in.items()
        if variant(variant.Config(name=name)).kind in process.supports
    ]
