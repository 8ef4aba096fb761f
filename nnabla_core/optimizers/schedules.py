"""Rates that depend on the iteration."""

from __future__ import annotations

import math
from typing import Callable

RateSchedule = Callable[[int], float]
"""From the iteration to a learning rate."""


def warm_up(schedule: float | RateSchedule, steps: int) -> RateSchedule:
    """A schedule that rises in a line to the given one, over the first `steps` iterations."""

    def rate(iteration: int) -> float:
        full = schedule(iteration) if callable(schedule) else schedule
        return full * min(1.0, (iteration + 1) / max(steps, 1))

    return rate


def cosine_decay(start: float, steps: int, end: float = 0.0) -> RateSchedule:
    """A schedule that falls along half a cosine from `start` to `end`, in `steps` iterations."""

    def rate(iteration: int) -> float:
        return end + (start - end) * (1 + math.cos(math.pi * min(iteration / steps, 1.0))) / 2

    return rate


def ema_rate(iteration: int, half_life: float, ramp: float | None = 0.05) -> float:
    """The rate for `move_toward` that gives an EMA this half-life, in iterations.

    Early on the half-life is only `ramp` times the iterations so far, so that the average of a
    short run is not mostly the initial weights. A ramp of 0 sets no such limit. Nor does None,
    which leaves the initial weights out by Adam's bias correction (Kingma and Ba 2015, section 3).
    """
    if ramp:
        half_life = min(half_life, ramp * (iteration + 1))
    log_decay = -math.log(2) / half_life
    rate = -math.expm1(log_decay)
    return rate / -math.expm1(log_decay * (iteration + 1)) if ramp is None else rate
