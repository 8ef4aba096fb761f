"""Write down a run as it goes: metrics, pictures, checkpoints and the report."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from nnabla_core.config.loading import dump_config
from nnabla_core.config.models import Experiment
from nnabla_core.files import write_text
from nnabla_core.pictures import save_picture
from nnabla_core.progress import say, warn
from nnabla_core.run.checkpoint import (
    Checkpoint,
    DamagedCheckpoint,
    checkpoint_path,
    read_checkpoint,
)
from nnabla_core.run.folder import prune
from nnabla_core.run.history import History
from nnabla_core.run.report import write_report
from nnabla_core.run.results import readable
from nnabla_core.run.task import Evaluation, Task


class Records:
    def __init__(
        self, folder: Path, config: Experiment, task: Task, step: int, seconds: float
    ) -> None:
        """`step` and `seconds` are how far the run had come before."""
        self.folder, self.config, self.task = folder, config, task
        self.history = History(folder, step)
        self._config_text = dump_config(config)
        write_text(folder / "config.yaml", self._config_text, protect=False)
        for picture in folder.glob(f"samples/*-{'[0-9]' * 8}.*"):
            if int(picture.stem[-8:]) > step:
                picture.unlink()
        self._best = self._best_merit() if step else -math.inf
        self._began = time.perf_counter() - seconds
        self._last_line = (step, seconds)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def log(self, step: int, outputs: Mapping[str, Any], evaluate: bool) -> None:
        self.task.engine.wait()
        values = {name: float(value) for name, value in outputs.items()}
        speed = (step - self._last_line[0]) / (self.seconds - self._last_line[1])
        values["steps_per_second"] = speed
        health = self.task.engine.health()
        values.update({f"skipped/{name}": h.skipped for name, h in health.items() if h.skipped})
        values.update({f"loss_scale/{n}": s for n, s in self.task.engine.loss_scales().items()})
        evaluation = self.task.evaluate(step) if evaluate else None
        if evaluation is not None:
            values.update(self._keep(step, evaluation))
        self.history.add(step, self.seconds, values)
        if evaluation is not None:
            self._report(step, evaluation)
        self._last_line = (step, self.seconds)

    def save(self, step: int, pruning: bool) -> None:
        self._checkpoint(step, task=self.task.save()).save(checkpoint_path(self.folder, step))
        if pruning:
            prune(self.folder, self.config.run.keep_checkpoints)

    def _report(self, step: int, evaluation: Evaluation) -> None:
        engine, speed = self.task.engine, self.history.curves.get("steps_per_second")
        summary = {
            "step": f"{step:,} of {self.config.run.steps:,}",
            "time": str(timedelta(seconds=round(self.seconds))),
            "engine": engine.description,
        }
        if speed is not None:
            rates = [rate for _, rate in speed.points()]
            summary["median speed"] = f"{statistics.median(rates):,.2f} steps/s"
        for scope in engine.scopes():
            if count := scope.parameter_count():
                summary[f"parameters in {scope.name}"] = f"{count:,}"
        write_report(self.folder, self.config, summary, evaluation, self.history.curves)

    def _keep(self, step: int, evaluation: Evaluation) -> dict[str, float]:
        for name, picture in evaluation.pictures.items():
            suffix = "gif" if picture.ndim == 4 else "png"
            save_picture(picture, self.folder / "samples" / f"{name}-{step:08d}.{suffix}")
            if suffix == "png":
                self.history.add_picture(step, name, picture)
        if evaluation.merit is not None and evaluation.merit > self._best:
            self._best = evaluation.merit
            self._checkpoint(step, merit=evaluation.merit).save(self.folder / "best.h5")
        scores = {name: float(value) for name, value in evaluation.scores.items()}
        if scores:
            say(f"Step {step}: " + ", ".join(f"{name} {readable(v)}" for name, v in scores.items()))
        return scores

    def _checkpoint(self, step: int, **rest: Any) -> Checkpoint:
        facts, state = self.task.facts(), self.task.engine.read()
        return Checkpoint(
            self.config.kind, step, self._config_text, facts, state, seconds=self.seconds, **rest
        )

    def _best_merit(self) -> float:
        path, merit = self.folder / "best.h5", None
        try:
            merit = read_checkpoint(path).merit if path.exists() else None
        except DamagedCheckpoint as error:
            warn(f"{error} The next evaluation will replace it.")
        return -math.inf if merit is None else merit


class Onlooker:
    """Stands in for Records in the processes that write nothing."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def log(self, step: int, outputs: Mapping[str, Any], evaluate: bool) -> None:
        if evaluate:  # its steps need every process
            self.task.evaluate(step)

    def save(self, step: int, pruning: bool) -> None:
        """Process 0 has the same state."""
