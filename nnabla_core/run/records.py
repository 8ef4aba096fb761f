"""Write down a run as it goes: metrics, pictures, checkpoints and the report."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config.experiment import Experiment
from nnabla_core.config.loading import dump_config
from nnabla_core.files import write_text
from nnabla_core.pictures import save_picture
from nnabla_core.progress import say
from nnabla_core.run.best import find_best, set_aside_best
from nnabla_core.run.checkpoint import Checkpoint, checkpoint_path
from nnabla_core.run.folder import prune, set_aside_damaged
from nnabla_core.run.health import ExplosionWatch
from nnabla_core.run.history import History
from nnabla_core.run.report import sample_files, write_report
from nnabla_core.run.results import readable
from nnabla_core.run.task import Evaluation, Task


@dataclass(frozen=True)
class Start:
    """Where a run stands when `fit` takes it up."""

    step: int = 0
    seconds: float = 0.0
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Those of its checkpoint, brought up to date."""
    unlogged: Mapping[str, float] | None = None
    """The metrics of `step`, if the run stopped after saving it and before evaluating it."""


class Records:
    """The writer of a run's folder. Only process 0 has one."""

    def __init__(self, folder: Path, config: Experiment, task: Task, start: Start) -> None:
        from nnabla_core.run.events import EventFile  # slow to import, and only training needs it

        self._folder = folder
        self._config = config
        self._task = task
        self._config_text = dump_config(config)
        # These two files mark the folder as a run's, so they come first.
        (folder / "metrics.jsonl").touch()
        write_text(folder / "config.yaml", self._config_text, protect=False)

        set_aside_damaged(folder, start.step)
        self._history = History(folder, start.step)
        self._events = EventFile(folder / "tensorboard", start.step)
        for path, _, step in sample_files(folder):
            if step in self._history.dropped_steps:
                path.unlink()
        if start.step == 0:
            set_aside_best(folder)
        self._best_path, self._best_merit = find_best(folder, config)

        self._notes = {key: start.notes.get(key, []) for key in ("changes", "data")}
        self._watch = ExplosionWatch(folder, start.notes.get("metric_sizes", {}))
        self._latest: dict[str, float] = {}
        self._began = time.perf_counter() - max(start.seconds, self._history.last_seconds)
        self._logged_step = start.step
        self._logged_seconds = self.seconds

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its resumes."""
        return time.perf_counter() - self._began

    def measure(self, step: int, outputs: Mapping[str, Any]) -> dict[str, float]:
        """The training metrics of a step: its outputs as numbers, the speed and any skips."""
        engine = self._task.engine
        engine.wait()
        values = {name: float(value) for name, value in outputs.items()}
        self._latest.update(values)
        elapsed = self.seconds - self._logged_seconds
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
            self._report(step, evaluation)
        self._history.write(step, self.seconds, values)
        self._events.write_metrics(step, values)
        self._logged_step = step
        self._logged_seconds = self.seconds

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

    def _report(self, step: int, evaluation: Evaluation) -> None:
        engine = self._task.engine
        curves = self._history.curves
        speed = statistics.median(rate for _, rate in curves["steps_per_second"].points())
        summary = {
            "step": f"{step:,} of {self._config.run.steps:,}",
            "time": str(timedelta(seconds=round(self.seconds))),
            "engine": engine.description,
            "median speed": f"{speed:,.2f} steps/s",
        }
        for scope in engine.scopes():
            if scope.parameters():
                summary[f"parameters in {scope.name}"] = f"{scope.parameter_count():,}"
        changes = self._notes["changes"]
        write_report(self._folder, self._config, summary, evaluation, curves, changes)

    def _keep(self, step: int, evaluation: Evaluation) -> dict[str, float]:
        if evaluation.merit is not None and evaluation.merit > self._best_merit:
            self._best_merit = evaluation.merit
            self._checkpoint(step, merit=evaluation.merit, notes=self._notes).save(self._best_path)
        for name, picture in evaluation.pictures.items():
            suffix = "gif" if picture.ndim == 4 else "png"
            path = self._folder / "samples" / f"{name}-{step:08d}.{suffix}"
            save_picture(picture, path, protect=False)
            if suffix == "png":
                self._events.write_picture(step, name, picture)
        scores = {name: float(value) for name, value in evaluation.scores.items()}
        if scores:
            say(f"Step {step}: " + ", ".join(f"{name} {readable(v)}" for name, v in scores.items()))
        return scores

    def _checkpoint(self, step: int, **rest: Any) -> Checkpoint:
        facts = self._task.facts()
        state = self._task.engine.read()
        return Checkpoint(
            self._config.kind, step, self._config_text, facts, state, seconds=self.seconds, **rest
        )
