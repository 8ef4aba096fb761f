"""A closed walk through samples: their noise turns along great circles, and their classes blend."""

from __future__ import annotations

import numpy as np

from diffusion.sampling.denoiser import blend_inputs
from diffusion.sampling.noise import Streams
from diffusion.sampling.plan import Plan
from diffusion.sampling.runner import Job
from nnabla_core import UserError


def walk(
    plan: Plan,
    stops: Streams,
    labels: np.ndarray,
    shape: tuple[int, ...],
    frames: int,
    guidance: float,
    null_label: int,
) -> Job:
    """The job whose sample i * frames is stop i. It slows down at each stop."""
    if plan.sampler.kind != "ode":
        raise UserError(
            f"sampler={plan.sampler.config.name} adds noise, so the frames would flicker. "
            "Interpolation needs a deterministic one, such as dpm-solver or heun."
        )
    here = np.arange(len(stops)).repeat(frames)
    there = (here + 1) % len(stops)
    part = np.tile((1 - np.cos(np.pi * np.arange(frames) / frames)) / 2, len(stops))

    noise = next(stops.normal("start", range(len(stops)), shape))
    others = []
    if (labels != labels[0]).any():
        others.append((labels[there], guidance * part))
    if guidance != 1:
        others.append((null_label, 1 - guidance))
    inputs = {"label": labels[here], **blend_inputs(len(here), others)}
    return Job(plan, Streams([0], len(here)), inputs, slerp(noise[here], noise[there], part))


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
