"""The training loop. It knows no batch, loss or environment."""

from __future__ import annotations

import itertools
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from nnabla_core.config.experiment import RunConfig
from nnabla_core.errors import Interrupted, RunError, UserError
from nnabla_core.io.progress import progress, waiting, warn
from nnabla_core.run.checkpoint import checkpoint_files
from nnabla_core.run.clock import Planner
from nnabla_core.run.health import is_skipping
from nnabla_core.run.plan import ENDLESS
from nnabla_core.run.processes import Requests
from nnabla_core.run.records import Records, Start
from nnabla_core.run.recovery import RestorePoint
from nnabla_core.run.signals import deferred_signals, raise_on_second_interrupt
from nnabla_core.run.task import Task, method_of


class TrainingLoop:
    """Advances a task, and logs, saves and evaluates when each is due, in that order.

    Every process runs the loop. `records` is None in those that write nothing.
    """

    def __init__(
        self, run: RunConfig, folder: Path, task: Task, records: Records | None, start: Start
    ) -> None:
        self.step = start.step
        self._run = run
        self._folder = folder
        self._task = task
        self._records = records
        self._plan = start.plan
        self._clock = start.clock
        self._planner = None
        if run.minutes is not None and not start.repeats_a_plan:
            self._planner = Planner(start.plan, start.clock, task.engine.wait)
        self._unlogged = start.unlogged
        self._restore_point = RestorePoint(task)
        self._methods = {n: method_of(task, n) for n in ("is_finished", "can_pause", "status")}
        self._signals: list[int] = []
        self._outputs: dict[str, Any] = {}
        self._saved_step = start.step

    def train(self) -> None:
        """Go on to the plan's end, or until the task is finished. A signal raises Interrupted."""
        with deferred_signals() as self._signals:
            if self._unlogged is not None:
                with self._clock.pausing({"evaluate"}):
                    self._log(self._unlogged, evaluate=True)
            if self.step < self._plan.steps and not (self.step and self._ask("is_finished")):
                self._iterate()

    def _iterate(self) -> None:
        run = self._run
        requests = Requests(self._task.engine, self._signals)
        every = {
            "log": run.log_every,
            "evaluate": self._plan.evaluation_interval,
            "save": run.checkpoint_every or ENDLESS,
        }
        status = partial(self._ask, "status")
        due: set[str] = set()
        for _ in progress(itertools.count(), "Training", self._total, self.step, status):
            self._advance()
            new_end = 0 if self._planner is None else self._planner.new_end(self.step)
            stop_signal, by_clock, new_end = requests.poll(self._clock.take_due_jobs(), new_end)
            if new_end and self.step < self._plan.steps:
                self._revise_plan(new_end)
            due |= by_clock
            due.update(job for job, interval in every.items() if self.step % interval == 0)
            last = self.step >= self._plan.steps or self._ask("is_finished")
            if last or stop_signal or (due and self._ask("can_pause")):
                with self._clock.pausing(due):
                    due = self._pause(due, last, stop_signal)
                if last or self._ask("is_finished"):
                    self._finish()
                    return

    def _total(self) -> int | None:
        return None if self._plan.steps == ENDLESS else self._plan.steps

    def _advance(self) -> None:
        self._restore_point.mark()
        try:
            self._outputs.update(self._task.advance(self.step))
        except BaseException as error:
            self._save_after(error, f"Iteration {self.step + 1}", is_whole=False)
            raise
        self.step += 1

    def _ask(self, method: str) -> Any:
        try:
            return self._methods[method]()
        except BaseException as error:
            self._save_after(error, f"The task's {method}", is_whole=True)
            raise

    def _revise_plan(self, end: int) -> None:
        self._plan.revise(self.step, end)
        if self._records is not None:
            with self._saving_on_error("Writing config.yaml"):
                self._records.write_config()

    def _pause(self, due: set[str], last: bool, stop_signal: int) -> set[str]:
        """Do the jobs that are due, and return those that must wait."""
        engine = self._task.engine
        skipping = is_skipping(engine, self._run.max_skipped, self._folder, self._outputs, last)
        evaluate = last or "evaluate" in due
        with self._saving_on_error("Logging"):
            values = self._records.measure(self.step, self._outputs) if self._records else {}
        if "log" in due and not evaluate:
            self._log(values, evaluate=False)

        # While a step is being skipped the weights are suspect, and must not displace
        # a good checkpoint.
        must_save = last or stop_signal or (not skipping and (evaluate or "save" in due))
        if must_save:
            self._save(not skipping, unlogged=values if evaluate else None)
        if stop_signal and not last:
            self._stop(stop_signal)
        if evaluate:
            self._log(values, evaluate=True)
        elif "preview" in due:
            self._show(with_pictures=True)
        return set() if must_save else due & {"save"}

    def _stop(self, stop_signal: int) -> None:
        """An evaluation that is due is left to the resume: a scheduler leaves little time."""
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
            with self._saving_on_error(what, is_the_tasks=True), waiting("Evaluating"):
                evaluation = self._task.evaluate(self.step)  # its steps need every process
        if self._records is not None:
            written = "pictures and report" if evaluate else "metrics"
            with self._saving_on_error(f"Writing the {written} of step {self.step}"):
                self._records.log(self.step, values, evaluation)
        self._outputs = {}

    def _show(self, with_pictures: bool, is_stopping: bool = False) -> None:
        """Bring the report up to date between evaluations."""
        preview = None
        if with_pictures:
            what = f"The preview of step {self.step}"
            with self._saving_on_error(what, is_the_tasks=True), waiting("Drawing a preview"):
                preview = method_of(self._task, "preview")(self.step)
        if self._records is not None:
            with self._saving_on_error(f"Writing the report of step {self.step}"):
                self._records.show(self.step, preview, is_stopping)

    def _save(self, pruning: bool, unlogged: Mapping[str, float] | None = None) -> None:
        if self._records is not None:
            with waiting("Saving"):
                self._records.save(self.step, self._task.save(), pruning, unlogged)
        self._saved_step = self.step
        self._clock.note_save()

    def _wait_for_process_0(self) -> None:
        """No process may leave before the checkpoint is whole."""
        if self._task.engine.cluster.processes > 1:
            self._task.engine.gather([0])()

    @contextmanager
    def _saving_on_error(self, what: str, is_the_tasks: bool = False) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._save_after(error, what, is_whole=True, is_the_tasks=is_the_tasks)
            raise

    def _save_after(
        self, error: BaseException, what: str, is_whole: bool, is_the_tasks: bool = True
    ) -> None:
        """Save the last whole iteration, and say where it is. The caller raises the error again."""
        raise_on_second_interrupt(self._signals)
        if is_the_tasks and not isinstance(error, (UserError, RunError)):
            vars(error)["show_traceback"] = True  # a command prints only the text of an OSError
        if self._records is None:
            return
        if self._saved_step < self.step:
            try:
                state = self._task.save() if is_whole else self._restore_point.roll_back()
                if state is None:
                    raise RunError("the iteration that failed cannot be undone")
                self._records.save(self.step, state, pruning=False)
            except Exception as second:  # noqa: BLE001  (it must not hide the first error)
                warn(f"Could not save step {self.step}: {second}")
        kept = checkpoint_files(self._folder)
        if kept:
            warn(f"{what} failed. The run is saved in {kept[0]}, and the same command resumes it.")
