"""A run's wall time: the chores that are due by it, and the iterations that fit in run.minutes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Flag, auto
from typing import Callable

from nnabla_core.config import RunConfig
from nnabla_core.io.progress import say
from nnabla_core.io.stopwatch import now
from nnabla_core.run.plan import ENDLESS, Plan

_PREVIEW_SECONDS = 30
_EVALUATION_GAP = 0.15  # of the budget
_TRAINING_PER_EVALUATION = 10  # times as long, at least
_FIRST_MEASUREMENT = 0.01  # of the budget
_LONGEST_MEASUREMENT = 0.05


class Chore(Flag):
    """The work between two iterations. Several chores combine with `|`."""

    NONE = 0
    LOG = auto()
    SAVE = auto()
    EVALUATE = auto()
    PREVIEW = auto()


class Clock:
    """The time that a run has taken over all its commands, and the chores that are due by it."""

    def __init__(self, run: RunConfig, began: float, earlier_seconds: float) -> None:
        """`began` is the `now()` at which this command began."""
        self._origin = began - earlier_seconds
        self.budget = 60 * (run.minutes or math.inf)
        self._save_interval = 60 * (run.checkpoint_minutes or math.inf)
        self._preview_at = math.inf if earlier_seconds else _PREVIEW_SECONDS
        self._saved_at = self.seconds
        self.evaluated_at = self.seconds
        self.evaluation_cost = 0.0
        """Seconds that the latest evaluation took, with its checkpoint and report."""
        self.paused = 0.0
        """Seconds of all this command's evaluations and previews."""

    @property
    def seconds(self) -> float:
        """The run's time so far."""
        return now() - self._origin

    @property
    def evaluation_gap(self) -> float:
        """Seconds of training after which a timed run evaluates, whatever run.eval_every says."""
        return max(_EVALUATION_GAP * self.budget, _TRAINING_PER_EVALUATION * self.evaluation_cost)

    def take_due_chores(self) -> Chore:
        """The chores whose time has come. Each is handed out once."""
        seconds = self.seconds
        chores = Chore.NONE
        if seconds - self._saved_at >= self._save_interval:
            chores |= Chore.SAVE
            self._saved_at = seconds
        is_near_the_end = self.budget - seconds < self.evaluation_gap / 2
        if seconds - self.evaluated_at >= self.evaluation_gap and not is_near_the_end:
            chores |= Chore.EVALUATE
            self.evaluated_at = seconds
        if seconds >= self._preview_at:
            chores |= Chore.PREVIEW
            self._preview_at = math.inf
        return chores

    def note_save(self) -> None:
        """Start the wait for the next checkpoint."""
        self._saved_at = self.seconds

    @contextmanager
    def pausing(self, chores: Chore) -> Iterator[None]:
        """Time these chores. Logging and saving are frequent, so they count as training."""
        began = self.seconds
        yield
        if chores & (Chore.EVALUATE | Chore.PREVIEW):
            self.paused += self.seconds - began
            self._preview_at = math.inf
        if Chore.EVALUATE in chores:
            self.evaluation_cost = self.seconds - began
            self.evaluated_at = self.seconds


class Planner:
    """Measures a timed run's speed again and again, and says when its plan would miss the time.

    `wait` returns when the iterations that were started have finished.
    """

    def __init__(self, plan: Plan, clock: Clock, wait: Callable[[], None]) -> None:
        self._eval_every = plan.evaluation_interval
        self._plan = plan
        self._clock = clock
        self._wait = wait
        self._is_stored_plan = plan.steps != ENDLESS
        self._since: tuple[int, float] | None = None  # a step, and the seconds of training by then
        self._next_step = 0.0
        self._next_seconds = 0.0

    def new_end(self, step: int) -> int:
        """The step at which the run should end instead, or 0. Call it after each iteration."""
        clock = self._clock
        if step < self._next_step and clock.seconds < self._next_seconds:
            return 0
        self._wait()
        training_seconds = clock.seconds - clock.paused
        left = clock.budget - clock.seconds
        end = 0
        interval = _FIRST_MEASUREMENT * clock.budget
        if self._since is not None:  # so the first iteration, which compiles, is left out
            first_step, first_seconds = self._since
            pace = (training_seconds - first_seconds) / (step - first_step)
            end = self._corrected_end(step, pace, left)
            interval = _LONGEST_MEASUREMENT * clock.budget
        self._since = (step, training_seconds)
        self._next_step = step + ((end or self._plan.steps) - step) / 4
        self._next_seconds = clock.seconds + min(interval, abs(left) / 4)
        return end

    def _corrected_end(self, step: int, pace: float, left: float) -> int:
        if self._plan.steps != ENDLESS:
            needed = self._seconds_for(step, self._plan.steps, pace)
            if not self._is_too_far_off(needed, left):
                return 0
        end = self._last_step_within(left, step, pace)
        if self._is_stored_plan:
            say(f"At this speed the stored plan would miss run.minutes. It now has {end:,} steps.")
            self._is_stored_plan = False
        return 0 if end == self._plan.steps else end

    def _is_too_far_off(self, needed: float, left: float) -> bool:
        """Whether to plan anew. A stored plan gets more slack, so that a resume is exact."""
        miss = abs(needed - left)
        if self._is_stored_plan:
            return miss > max(self._clock.budget / 2, 60)
        return miss > max(0.1 * left, 0.003 * self._clock.budget)

    def _last_step_within(self, seconds: float, step: int, pace: float) -> int:
        """The last step that fits in `seconds`, by bisection; at least the one after `step`."""
        fits = step + 1
        too_late = ENDLESS
        while too_late - fits > 1:
            middle = (fits + too_late) // 2
            if self._seconds_for(step, middle, pace) <= seconds:
                fits = middle
            else:
                too_late = middle
        return fits

    def _seconds_for(self, step: int, end: int, pace: float) -> float:
        """The time from `step` to `end` at `pace` seconds an iteration, with the evaluations."""
        clock = self._clock
        training = (end - step) * pace
        by_steps = (end - 1) // self._eval_every - (step - 1) // self._eval_every
        unevaluated = clock.seconds - clock.evaluated_at + training
        by_clock = math.floor(unevaluated / clock.evaluation_gap - 0.5)
        return training + (max(by_steps, by_clock) + 1) * clock.evaluation_cost
