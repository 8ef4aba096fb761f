"""Write down a run as it goes: metrics, pictures, checkpoints and the report."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config import Experiment, dump_config
from nnabla_core.io.files import write_text
from nnabla_core.io.pictures import save_picture
from nnabla_core.io.progress import say
from nnabla_core.run.checkpoint import Checkpoint, checkpoint_path
from nnabla_core.run.folder import find_best, prune, set_aside_best, set_aside_damaged
from nnabla_core.run.health import ExplosionWatch
from nnabla_core.run.history import History
from nnabla_core.run.pages.report import sample_files
from nnabla_core.run.plan import ENDLESS
from nnabla_core.run.report import Report
from nnabla_core.run.results import readable
from nnabla_core.run.resuming import Start
from nnabla_core.run.task import Evaluation, Task


class RunWriter:
    """Writes all the files in a run's folder. Only process 0 has one."""

    def __init__(self, folder: Path, config: Experiment, task: Task, start: Start) -> None:
        from nnabla_core.run.events import EventFile  # slow to import, and only training needs it

        self._folder = folder
        self._config = config
        self._task = task
        self._plan = start.plan
        self._clock = start.clock
        # metrics.jsonl and config.yaml mark the folder as a run's, so they come first.
        self._history = History(folder, start.step)
        self.write_config()

        set_aside_damaged(folder, start.step)
        self._events = EventFile(folder / "tensorboard", start.step)
        for path, _, step in sample_files(folder):
            if step in self._history.dropped_steps:
                path.unlink()
        if start.step == 0:
            set_aside_best(folder)
        self._best_path, self._best_merit = find_best(folder, config)

        self._data_facts = start.data_facts
        self._notes = {"changes": [asdict(change) for change in start.changes]}
        self._watch = ExplosionWatch(folder, start.metric_sizes or {})
        self._latest: dict[str, float] = {}
        self._report = Report(folder, self._history.curves, start.changes)
        self._logged_step = start.step
        self._logged_seconds = self._clock.seconds

    def write_config(self) -> None:
        """Write config.yaml, with the plan as it now stands."""
        planned = self._plan.as_keys()
        self._config = self._config.model_copy(
            update={"run": self._config.run.model_copy(update=planned)}
        )
        self._config_text = dump_config(self._config)
        write_text(self._folder / "config.yaml", self._config_text, protect=False)

    def measure(self, step: int, outputs: Mapping[str, Any]) -> dict[str, float]:
        """The training metrics of a step: its outputs as numbers, the speed and any skips."""
        engine = self._task.engine
        engine.wait()
        values = {name: float(value) for name, value in outputs.items()}
        self._latest.update(values)
        elapsed = self._clock.seconds - self._logged_seconds
        values["steps_per_second"] = (step - self._logged_step) / elapsed
        values.update({f"skipped/{n}": h.skipped for n, h in engine.health().items() if h.skipped})
        values.update({f"loss_scale/{name}": s for name, s in engine.loss_scales().items()})
        return values

    def log(self, step: int, values: Mapping[str, float], evaluation: Evaluation | None) -> None:
        """Write a line of metrics, and an evaluation's pictures and report.

        The line comes last: a resume repeats an evaluation that has none.
        """
        if evaluation is not None:
            values = {**values, **self._keep(step, evaluation)}
        self._history.extend_curves(step, values)
        if evaluation is not None:
            advice = "" if evaluation.advice is None else evaluation.advice(self._history.values())
            self._report.note_results(step, evaluation, advice)
            self._report.write(step, self._config, self._summary(step))
            if advice and step >= self._plan.steps:
                say(advice)
        self._history.write(step, self._clock.seconds, values)
        self._events.write_metrics(step, values)
        self._logged_step = step
        self._logged_seconds = self._clock.seconds

    def show(self, step: int, preview: Mapping[str, np.ndarray] | None, is_stopping: bool) -> None:
        """Write the report between two evaluations, with a preview's pictures if there is one."""
        if preview is not None:
            pictures = dict(preview)
            real = pictures.pop("real", None)
            self._keep_pictures(step, Evaluation(pictures=pictures, real=real))
        summary = self._summary(step)
        if is_stopping:
            summary["step"] += " (stopped)"
        self._report.write(step, self._config, summary)
        if preview is not None:
            say(f"Step {step}: see {self._folder / 'report.html'}")

    def save(
        self,
        step: int,
        task_state: dict[str, np.ndarray],
        pruning: bool,
        unlogged: Mapping[str, float] | None = None,
    ) -> None:
        """Write a checkpoint. `unlogged` are metrics that wait for the step's evaluation."""
        if pruning:
            self._watch.observe(step, self._latest)
        notes = {**self._notes, "metric_sizes": self._watch.state, "unlogged": unlogged}
        checkpoint = self._checkpoint(step, task=task_state, notes=notes)
        checkpoint.save(checkpoint_path(self._folder, step))
        if pruning:
            prune(self._folder, self._config.run.keep_checkpoints, self._watch.healthy_steps())

    def close(self) -> None:
        """Close the files that are still open."""
        self._events.close()

    def _summary(self, step: int) -> dict[str, str]:
        engine = self._task.engine
        steps = self._plan.steps
        summary = {
            "step": f"{step:,}" if steps == ENDLESS else f"{step:,} of {steps:,}",
            "time": str(timedelta(seconds=round(self._clock.seconds))),
            "engine": engine.description,
        }
        speeds = self._history.values().get("steps_per_second")
        if speeds:
            summary["median speed"] = f"{statistics.median(speeds):,.2f} steps/s"
        for scope in engine.scopes():
            if scope.parameters():
                summary[f"parameters in {scope.name}"] = f"{scope.parameter_count():,}"
        return summary

    def _keep(self, step: int, evaluation: Evaluation) -> dict[str, float]:
        if evaluation.merit is not None and evaluation.merit > self._best_merit:
            self._best_merit = evaluation.merit
            self._checkpoint(step, merit=evaluation.merit, notes=self._notes).save(self._best_path)
        self._keep_pictures(step, evaluation)
        scores = {name: float(value) for name, value in evaluation.scores.items()}
        if scores:
            say(f"Step {step}: " + ", ".join(f"{name} {readable(v)}" for name, v in scores.items()))
        return scores

    def _keep_pictures(self, step: int, evaluation: Evaluation) -> None:
        if evaluation.real is not None:
            self._report.note_real(evaluation.real)
        for name, picture in evaluation.pictures.items():
            suffix = "gif" if picture.ndim == 4 else "png"
            path = self._folder / "samples" / f"{name}-{step:08d}.{suffix}"
            save_picture(picture, path, protect=False)
            if suffix == "png":
                self._events.write_picture(step, name, picture)

    def _checkpoint(self, step: int, **rest: Any) -> Checkpoint:
        facts = {**self._task.facts(), **self._data_facts}
        state = self._task.engine.read()
        seconds = self._clock.seconds
        return Checkpoint(
            self._config.kind, step, self._config_text, facts, state, seconds=seconds, **rest
        )
