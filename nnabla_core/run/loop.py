"""The training loop. It knows no batch, loss or environment."""

from __future__ import annotations

import itertools
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar

import numpy as np

from nnabla_core.config import RunConfig
from nnabla_core.errors import Interrupted, RunError, UserError
from nnabla_core.io.progress import progress, waiting, warn
from nnabla_core.run.checkpoint import checkpoint_files
from nnabla_core.run.clock import Chore, Planner
from nnabla_core.run.health import is_skipping
from nnabla_core.run.plan import ENDLESS
from nnabla_core.run.processes import Consensus
from nnabla_core.run.resuming import Start
from nnabla_core.run.signals import deferred_signals, raise_on_second_interrupt
from nnabla_core.run.task import Task
from nnabla_core.run.writer import RunWriter

_T = TypeVar("_T")

_MOST_COPIED_BYTES = 2**20  # of a task's own state. More, at each iteration, would slow training.


class TrainingLoop:
    """Advances a task. Between iterations it logs, saves and evaluates, in that order, when due.

    Every process runs the loop. `writer` is None in the processes that write nothing.
    """

    def __init__(
        self, run: RunConfig, folder: Path, task: Task, writer: RunWriter | None, start: Start
    ) -> None:
        self.step = start.step
        self._run = run
        self._folder = folder
        self._task = task
        self._writer = writer
        self._plan = start.plan
        self._clock = start.clock
        self._planner = None
        if run.minutes is not None and not start.repeats_a_plan:
            self._planner = Planner(start.plan, start.clock, task.engine.wait)
        self._unlogged = start.unlogged
        self._restore_point = RestorePoint(task)
        self._signals: list[int] = []
        self._outputs: dict[str, Any] = {}
        self._saved_step = start.step

    def train(self) -> None:
        """Go on to the plan's end, or until the task is finished. A signal raises Interrupted."""
        with deferred_signals() as self._signals:
            if self._unlogged is not None:
                with self._clock.pausing(Chore.EVALUATE):
                    self._log(self._unlogged, evaluate=True)
            was_finished = self.step > 0 and self._ask(self._task.is_finished)
            if self.step < self._plan.steps and not was_finished:
                self._iterate()

    def _iterate(self) -> None:
        task = self._task
        consensus = Consensus(task.engine, self._signals)
        intervals = {
            Chore.LOG: self._run.log_every,
            Chore.EVALUATE: self._plan.evaluation_interval,
            Chore.SAVE: self._run.checkpoint_every or ENDLESS,
        }
        status = partial(self._ask, task.status)
        due = Chore.NONE
        for _ in progress(itertools.count(), "Training", self._total, self.step, status):
            self._advance()

            new_end = 0 if self._planner is None else self._planner.new_end(self.step)
            stop_signal, by_clock, new_end = consensus.poll(self._clock.take_due_chores(), new_end)
            if new_end and self.step < self._plan.steps:
                self._revise_plan(new_end)
            if by_clock:
                due |= by_clock
            for chore, interval in intervals.items():
                if self.step % interval == 0:
                    due |= chore

            last = self.step >= self._plan.steps or self._ask(task.is_finished)
            if last or stop_signal or (due and self._ask(task.can_pause)):
                with self._clock.pausing(due):
                    due = self._do_chores(due, last, stop_signal)
                if last or self._ask(task.is_finished):
                    self._finish()
                    return

    def _total(self) -> int | None:
        return None if self._plan.steps == ENDLESS else self._plan.steps

    def _advance(self) -> None:
        self._restore_point.mark()
        try:
            self._outputs.update(self._task.advance(self.step))
        except BaseException as error:
            self._save_after(error, f"Iteration {self.step + 1}", mid_iteration=True)
            raise
        self.step += 1

    def _ask(self, method: Callable[[], _T]) -> _T:
        """Call one of the task's methods, and save the run if that fails."""
        try:
            return method()
        except BaseException as error:
            self._save_after(error, f"The task's {method.__name__}")
            raise

    def _revise_plan(self, end: int) -> None:
        self._plan.revise(self.step, end)
        if self._writer is not None:
            with self._saving_on_error("Writing config.yaml"):
                self._writer.write_config()

    def _do_chores(self, due: Chore, last: bool, stop_signal: int) -> Chore:
        """Do the chores that are due, and return the chores that must wait."""
        engine = self._task.engine
        skipping = is_skipping(engine, self._run.max_skipped, self._folder, self._outputs, last)
        evaluate = last or Chore.EVALUATE in due
        with self._saving_on_error("Logging"):
            values = self._writer.measure(self.step, self._outputs) if self._writer else {}
        if Chore.LOG in due and not evaluate:
            self._log(values, evaluate=False)

        # While a step is being skipped the weights are suspect, and must not displace
        # a good checkpoint.
        must_save = last or stop_signal or (not skipping and (evaluate or Chore.SAVE in due))
        if must_save:
            self._save(pruning=not skipping, unlogged=values if evaluate else None)
        if stop_signal and not last:
            self._stop(stop_signal)
        if evaluate:
            self._log(values, evaluate=True)
        elif Chore.PREVIEW in due:
            self._show(with_pictures=True)
        return Chore.NONE if must_save else due & Chore.SAVE

    def _stop(self, stop_signal: int) -> None:
        """End the run for a signal. A due evaluation waits: a scheduler leaves little time."""
        self._show(with_pictures=stop_signal == signal.SIGINT, is_stopping=True)
        self._wait_for_process_0()
        message = f"Stopped and saved at step {self.step}. The same command resumes the run."
        raise Interrupted(message, stop_signal)

    def _finish(self) -> None:
        if self.step < self._plan.steps:  # the task may have decided to end in its evaluation
            self._save(pruning=False)
        self._wait_for_process_0()

    def _log(self, values: Mapping[str, float], evaluate: bool) -> None:
        evaluation = None
        if evaluate:
            what = f"The evaluation of step {self.step}"
            with self._saving_on_error(what, in_task=True), waiting("Evaluating"):
                evaluation = self._task.evaluate(self.step)  # its steps need every process
        if self._writer is not None:
            written = "pictures and report" if evaluate else "metrics"
            with self._saving_on_error(f"Writing the {written} of step {self.step}"):
                self._writer.log(self.step, values, evaluation)
        self._outputs = {}

    def _show(self, with_pictures: bool, is_stopping: bool = False) -> None:
        """Bring the report up to date between evaluations."""
        preview = None
        if with_pictures:
            what = f"The preview of step {self.step}"
            with self._saving_on_error(what, in_task=True), waiting("Drawing a preview"):
                preview = self._task.preview(self.step)
        if self._writer is not None:
            with self._saving_on_error(f"Writing the report of step {self.step}"):
                self._writer.show(self.step, preview, is_stopping)

    def _save(self, pruning: bool, unlogged: Mapping[str, float] | None = None) -> None:
        if self._writer is not None:
            with waiting("Saving"):
                self._writer.save(self.step, self._task.save(), pruning, unlogged)
        self._saved_step = self.step
        self._clock.note_save()

    def _wait_for_process_0(self) -> None:
        """No process may leave before the checkpoint is whole."""
        if self._task.engine.cluster.processes > 1:
            self._task.engine.gather([0])()

    @contextmanager
    def _saving_on_error(self, what: str, in_task: bool = False) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._save_after(error, what, in_task=in_task)
            raise

    def _save_after(
        self, error: BaseException, what: str, in_task: bool = True, mid_iteration: bool = False
    ) -> None:
        """Save the last whole iteration, and say where it is. The caller raises the error again."""
        raise_on_second_interrupt(self._signals)
        if in_task and not isinstance(error, (UserError, RunError)):
            vars(error)["show_traceback"] = True  # a command prints only the text of an OSError
        if self._writer is None:
            return
        if self._saved_step < self.step:
            try:
                state = self._restore_point.roll_back() if mid_iteration else self._task.save()
                self._writer.save(self.step, state, pruning=False)
            except Exception as second:  # noqa: BLE001  (it must not hide the first error)
                warn(f"Could not save step {self.step}: {second}")
        kept = checkpoint_files(self._folder)
        if kept:
            warn(f"{what} failed. The run is saved in {kept[0]}, and the same command resumes it.")


class RestorePoint:
    """The state of a task and its engine before the iteration that is running."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._task_rolls_back = type(task).roll_back is not Task.roll_back
        self._copy: dict[str, np.ndarray] | None = None if self._task_rolls_back else {}
        """A copy of the task's own state, until that grows too large."""

    def mark(self) -> None:
        """Note the state. Call this before each iteration."""
        self._task.engine.mark()
        if self._copy is not None:
            saved = {name: np.asarray(value) for name, value in self._task.save().items()}
            is_small = sum(array.nbytes for array in saved.values()) <= _MOST_COPIED_BYTES
            self._copy = {name: array.copy() for name, array in saved.items()} if is_small else None

    def roll_back(self) -> dict[str, np.ndarray]:
        """Return the engine to the mark, and give the task's own state as it was then."""
        if self._task_rolls_back and self._task.roll_back():
            return self._task.save()
        if self._copy is not None and self._task.engine.roll_back():
            return self._copy
        raise RunError("the iteration that failed cannot be undone")
