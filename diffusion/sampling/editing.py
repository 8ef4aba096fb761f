"""Jobs that do more than draw samples: redo a picture, or walk from sample to sample."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.denoiser import blend_inputs
from diffusion.processes.process import Process, Schedule
from diffusion.samplers import SAMPLERS
from diffusion.sampling.inputs import Streams
from diffusion.sampling.loop import Job
from diffusion.sampling.options import SamplingPlan, TraceOptions, plan_over
from nnabla_core import UserError
from nnabla_core.data import Rows

_Options = TypeVar("_Options", bound=TraceOptions)

_USUAL_STRENGTH = 0.5


def for_inpainting(options: _Options, process: Process) -> _Options:
    """The options with DDIM at eta = 1 as the default sampler, where the process allows it.

    Fresh noise lets what is redone drift toward what is kept. Without it, a seam remains.
    """
    if options.sampler.name != "auto" or "posterior" not in process.supports:
        return options
    sampler = SAMPLERS.resolved(options.sampler, default="ddim")
    if not sampler.was_given("eta"):
        sampler = sampler.model_copy(update={"eta": 1.0})
    return options.model_copy(update={"sampler": sampler})


def edit(
    job: Job,
    process: Process,
    codec: Codec | None,
    known: Rows,
    redo: Rows | None,
    strength: float | None,
) -> Job:
    """The job, changed to start from the images `known` (SDEdit, Meng et al. 2022).

    With the mask `redo`, the images stay as they are wherever it is 0.
    """
    if strength is None:
        strength = _USUAL_STRENGTH if redo is None else 1.0
    if strength == 0:
        redo = Rows(known, np.zeros_like)
    if redo is not None:
        if not process.has_denoiser:
            raise UserError(
                f"mask and strength=0 do not apply to process={process.config.name}, whose "
                "sampler follows no denoiser."
            )
        job = replace(job, inputs={**job.inputs, "known": known, "redo": redo})
    if strength == 1:
        return job
    if process.supports == ("jump",) and strength > 0:
        raise UserError(
            f"A model of process={process.config.name} knows only the noise levels of its own "
            "steps, so it cannot start from a picture. Use its teacher."
        )
    schedule = from_noise_share(job.plan.schedule, strength)
    data = known if codec is None else Rows(known, codec.encode)
    return replace(job, plan=plan_over(schedule, job.plan.sampler, job.plan.clip), data=data)


def from_noise_share(schedule: Schedule, share: float) -> Schedule:
    """The rest of a schedule, from the level at which sigma / (alpha + sigma) is `share`.

    So a strength means the same noise for every process, spacing and number of steps.
    """
    # Positive while a level is noisier than wanted, and linear between two levels.
    excess = (1 - share) * schedule.sigma - share * schedule.alpha
    levels = np.stack([schedule.times, schedule.alpha, schedule.sigma], axis=1)
    if excess[0] <= 0:
        return schedule
    if excess[-1] >= 0:  # no level is that clean
        return Schedule(*levels[-2:].T)
    after = int(np.argmax(excess < 0))
    part = excess[after - 1] / (excess[after - 1] - excess[after])
    first = levels[after - 1] + part * (levels[after] - levels[after - 1])
    # A multistep sampler would extrapolate wildly from a very short first move.
    if part > 0.5 and after < len(schedule):
        after += 1
    return Schedule(*np.vstack([first, levels[after:]]).T)


def checked_mask(mask: Any, shape: tuple[int, ...]) -> Rows:
    """A user's mask in the `shape` of a sample: 1 where it is redone, and 0 where it is kept."""
    channels, *sides = shape
    if not sides:
        raise UserError("A mask is for images, and this model makes points.")
    if not isinstance(mask, Rows):
        array = np.asarray(mask)
        if array.ndim not in (2, 3) or list(array.shape[-2:]) != sides or not array.size:
            raise UserError(f"mask has shape {array.shape}; give {tuple(sides)}, or N of those.")
        if array.dtype.kind not in "bfiu" or not 0 <= array.min() <= array.max() <= 1:
            raise UserError("mask must run from 0, which is kept, to 1, which is redone.")
        mask = array.reshape(-1, *sides)
    return Rows(mask, lambda batch: (batch[:, None] >= 0.5).repeat(channels, axis=1))


def walk(
    plan: SamplingPlan,
    stops: Streams,
    labels: np.ndarray,
    shape: tuple[int, ...],
    frames: int,
    guidance: float,
    null_label: int | None,
) -> Job:
    """A closed walk, whose sample i * frames is stop i. It slows down at each stop.

    The noise turns along great circles, and the classes blend.
    """
    if plan.sampler.kind not in ("ode", "jump"):
        raise UserError(
            f"sampler={plan.sampler.config.name} adds noise, so the frames would flicker. "
            "Interpolation needs a deterministic one, such as dpm-solver or heun."
        )
    here = np.arange(len(stops)).repeat(frames)
    there = (here + 1) % len(stops)
    part = np.tile((1 - np.cos(np.pi * np.arange(frames) / frames)) / 2, len(stops))

    def noise(rows: np.ndarray) -> np.ndarray:
        first, second = (next(stops.normal("start", end[rows], shape)) for end in (here, there))
        return slerp(first, second, part[rows])

    others: list[tuple[Any, Any, bool]] = []
    if (labels != labels[0]).any():
        others.append((labels[there], part, True))
    if guidance != 1:
        others.append((labels[here] if null_label is None else null_label, 1 - guidance, False))
    inputs = {"label": labels[here], **blend_inputs(len(here), others)}
    return Job(plan, Streams([0], len(here)), inputs, Rows(np.arange(len(here)), noise))


def slerp(first: np.ndarray, second: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Spherical interpolation of each row. A straight line would lose up to 30% of the noise."""
    a = first.reshape(len(first), -1).astype(np.float64)
    b = second.reshape(len(second), -1).astype(np.float64)
    cosine = (a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))
    angle = np.arccos(cosine.clip(-1, 1)).clip(1e-6, np.pi - 1e-6)
    weight_a = np.sin((1 - part) * angle) / np.sin(angle)
    weight_b = np.sin(part * angle) / np.sin(angle)
    mixed = weight_a[:, None] * a + weight_b[:, None] * b
    return mixed.reshape(first.shape).astype(np.float32)
