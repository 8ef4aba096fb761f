"""The length of a run in iterations, and how far along each iteration is."""

from __future__ import annotations

import math
from typing import NamedTuple, Optional

from nnabla_core.config import RunConfig
from nnabla_core.errors import UserError
from nnabla_core.optimizers.schedules import RateSchedule

StoredPlan = tuple[tuple[float, int, float, Optional[int]], ...]

ENDLESS = 2**31 - 1
"""The length of a timed run whose speed is not known yet."""
_EVALUATIONS = 10  # in a run of run.steps that does not set run.eval_every


class PlanRow(NamedTuple):
    """A row of run.plan: from `step` on, progress rises evenly from `progress` to 1 at `end`."""

    minutes: float
    step: int
    progress: float
    end: int | None
    """None while the speed is being measured. Progress stands still meanwhile."""


class Plan:
    """A run's length, from run.steps or run.minutes, for schedules that must finish on time.

    A task keeps its plan as `self.plan`. With run.minutes, `fit` revises the plan as the run goes,
    for the coming iterations only. So read it in `advance` or in a schedule, never ahead of time.
    """

    def __init__(self, run: RunConfig) -> None:
        self._run = run
        self._rows: list[PlanRow] = []

    @property
    def steps(self) -> int:
        """The number of iterations after which the run is to end."""
        if self._run.minutes is None:
            return self._run.steps
        return (self._rows and self._rows[-1].end) or ENDLESS

    @property
    def evaluation_interval(self) -> int:
        """Iterations between evaluations. A timed run also evaluates by the clock."""
        if self._run.eval_every is not None:
            return self._run.eval_every
        return math.ceil(self._run.steps / _EVALUATIONS) if self._run.minutes is None else ENDLESS

    def progress(self, iteration: int) -> float:
        """The share of the run that lies before this iteration, from 0 to 1."""
        if self._run.minutes is None:
            return min(iteration / self._run.steps, 1.0)
        for row in reversed(self._rows):
            if row.step <= iteration:
                if row.end is None:
                    return row.progress
                share = min((iteration - row.step) / (row.end - row.step), 1.0)
                return row.progress + (1 - row.progress) * share
        return 0.0

    def cooled(self, rate: float, share: float) -> RateSchedule:
        """A rate that holds, and then falls in a line to 0 over the last `share` of the run."""

        def schedule(iteration: int) -> float:
            left = 1 - self.progress(iteration)
            return rate if left >= share else rate * left / share

        return schedule

    def follow(self, stored: StoredPlan, step: int, seconds: float) -> None:
        """Called by `fit`: adopt the rows of run.plan, at this step and this far into the run."""
        minutes = self._run.minutes
        if minutes is None:
            return
        rows = [PlanRow(*values) for values in stored]
        if not rows or rows[-1].minutes != minutes:  # a new budget is measured anew
            rows = [row for row in rows if row.step < step]
            used = seconds / (60 * minutes)
            if used < 1:
                rows.append(PlanRow(minutes, step, round(used, 6), None))
            else:
                rows.append(PlanRow(minutes, step - 1, 1.0, step))
        if any(row.end is not None and row.end <= row.step for row in rows):
            raise UserError("Each row of run.plan must end after its step. Give run.plan=[].")
        self._rows = rows

    def revise(self, step: int, end: int) -> None:
        """Called by `fit`: move the end of a timed run, with no jump in its progress at `step`."""
        minutes = self._rows[-1].minutes
        self._rows.append(PlanRow(minutes, step, round(self.progress(step), 6), max(end, step + 1)))

    def as_keys(self) -> dict[str, object]:
        """The keys of a run section with which another run follows this plan."""
        keys: dict[str, object] = {"plan": tuple(map(tuple, self._rows))}
        if self.steps != ENDLESS:
            keys["steps"] = self.steps
        return keys
