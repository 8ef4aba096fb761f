"""Redo a given picture: all of it (SDEdit, Meng et al. 2022), or the part under a mask."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from diffusion.processes.process import Process, Schedule
from diffusion.samplers import SAMPLERS
from diffusion.sampling.codec import Codec
from diffusion.sampling.plan import TraceOptions, plan_over
from diffusion.sampling.runner import Job
from nnabla_core import UserError
from nnabla_core.io import warn

USUAL_STRENGTH = 0.5


def for_inpainting(options: TraceOptions, process: Process) -> TraceOptions:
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
    images: np.ndarray,
    mask: Any,
    strength: float | None,
) -> Job:
    """The job, changed to start from these images. Sample i gets image i, cycling."""
    count = len(job.streams)
    known = _cycled("images", images, count)
    if strength is None:
        strength = USUAL_STRENGTH if mask is None else 1.0
    if mask is not None or strength == 0:
        if "ode" not in process.supports:
            raise UserError(
                f"mask and strength=0 do not apply to process={process.config.name}, whose "
                "sampler follows no denoiser."
            )
        redo = np.zeros_like(known) if mask is None else _checked_mask(mask, known.shape)
        if strength == 0:
            redo = np.zeros_like(redo)
        job = replace(job, inputs={**job.inputs, "known": known, "redo": redo})
    if strength == 1:
        return job
    schedule = from_noise_share(job.plan.schedule, strength)
    data = known if codec is None else codec.encode(known)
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


def _checked_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """1 where a sample is redone and 0 where it is kept, in the samples' `shape`."""
    count, _, *sides = shape
    array = np.asarray(mask)
    if not sides:
        raise UserError("A mask is for images, and this model makes points.")
    if array.ndim not in (2, 3) or list(array.shape[-2:]) != sides:
        raise UserError(f"mask has shape {array.shape}; give {tuple(sides)}, or N of those.")
    if array.dtype.kind not in "bfiu" or not ((array >= 0) & (array <= 1)).all():
        raise UserError("mask must run from 0, which is kept, to 1, which is redone.")
    redo = array.reshape(-1, 1, *sides) >= 0.5
    if redo.all():
        warn("The mask is all white, so everything is redone. Transparency counts as white.")
    elif not redo.any():
        warn("The mask has no white at the model's size, so nothing is redone.")
    return np.broadcast_to(_cycled("mask", redo, count), shape).astype(np.float32)


def _cycled(name: str, array: np.ndarray, count: int) -> np.ndarray:
    if not len(array):
        raise UserError(f"{name} is empty.")
    return array[np.arange(count) % len(array)]
