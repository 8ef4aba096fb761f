"""The training loop. It knows no batch, loss or environment."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Callable, TypeVar

from nnabla_core.config.models import Experiment, RunConfig
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import Interrupted, RunError
from nnabla_core.progress import progress, say, warn
from nnabla_core.run import folder as run_folder
from nnabla_core.run.checkpoint import Checkpoint, checkpoint_files, newest_whole, open_checkpoint
from nnabla_core.run.records import Records
from nnabla_core.run.signals import deferred_signals
from nnabla_core.run.task import Task

_E = TypeVar("_E", bound=Experiment)


def fit(config: _E, make_task: Callable[[_E, Engine], Task]) -> Path:
    """Train until run.steps, resuming if run.dir holds a checkpoint. Returns the run's folder."""
    run = config.run
    folder = run_folder.folder_of(config)
    with run_folder.claimed(folder):
        task, step, seconds = _prepare(config, folder, make_task)
        if task is None:
            say(f"{folder} is already at step {step}. Raise run.steps to go on.")
            _say_where(folder)
            return folder
        records = Records(folder, config, task, step, seconds)
        with closing(records.history):
            _train(run, task, records, step)
    say(f"Finished {run.steps} steps in {records.seconds:.0f} s.")
    _say_where(folder)
    return folder


def _say_where(folder: Path) -> None:
    if (folder / "samples").is_dir():
        say(f"Pictures: {folder / 'samples'}")
    say(f"Report:   {folder / 'report.html'}")


def _prepare(
    config: _E, folder: Path, make_task: Callable[[_E, Engine], Task]
) -> tuple[Task | None, int, float]:
    """(the task, unless nothing is left to do; its step; its seconds so far)."""
    run, resumed = config.run, newest_whole(folder)
    source: Checkpoint | None = None
    if resumed is None:
        run_folder.check_nothing_is_overwritten(folder)
        source = None if run.init_from is None else open_checkpoint(run.init_from, config.kind)
    else:
        run_folder.check_same_training(config, resumed)

    engine = Engine(run.engine, run.device, run.seed)
    say(f"Engine: {engine.name} on {engine.device}. Run: {folder}")
    say("Preparing the steps. A new model may take a minute or two.")
    task = make_task(config, engine)
    if resumed is None:
        task.start(source)
        return task, 0, 0.0

    run_folder.check_same_facts(folder, task.facts(), resumed)
    if resumed.step >= run.steps:
        return None, resumed.step, resumed.seconds
    engine.write(resumed.state)
    task.restore(resumed.task)
    run_folder.set_aside_damaged(folder, resumed.step)
    say(f"Resuming from step {resumed.step}.")
    return task, resumed.step, resumed.seconds


def _train(run: RunConfig, task: Task, records: Records, first: int) -> None:
    outputs: dict[str, Any] = {}
    save_is_due = False
    with deferred_signals() as signals:
        for iteration in progress(range(first, run.steps), "Training", run.steps, first):
            outputs.update(task.advance(iteration))
            step, stopping = iteration + 1, bool(signals)
            last = step == run.steps
            evaluate = last or step % run.eval_every == 0
            log = evaluate or step % run.log_every == 0
            save_is_due |= step % run.checkpoint_every == 0
            if not (log or save_is_due or stopping):
                continue

            skipping = _check_health(task.engine, run, records.folder, outputs, last)
            if log:
                records.log(step, outputs, evaluate)
                outputs = {}
            # While a step is being skipped the weights are suspect, and must not displace
            # a good checkpoint.
            if last or stopping or (save_is_due and not skipping):
                records.save(step, pruning=not skipping)
                save_is_due = False
            if stopping and not last:
                message = f"Stopped and saved at step {step}. The same command resumes the run."
                raise Interrupted(message, signals[0])


def _check_health(
    engine: Engine, run: RunConfig, folder: Path, outputs: Mapping[str, Any], last: bool
) -> bool:
    """Whether any step was skipped the last time that it ran. If that persists, the run ends."""
    failing = {name: h for name, h in engine.health().items() if h.skipped_in_a_row}
    hopeless = [
        f"'{name}' ({h.skipped_in_a_row} times in a row)"
        for name, h in failing.items()
        if h.skipped_in_a_row >= run.max_skipped or (last and h.skipped == h.runs)
    ]
    if hopeless:
        terms = [name for name, value in outputs.items() if not math.isfinite(float(value))]
        kept = checkpoint_files(folder)
        raise RunError(
            f"Training diverged: the loss or gradient was NaN or infinite in {', '.join(hopeless)}."
            + (f" Not finite: {', '.join(terms)}." if terms else "")
            + (f" The last good checkpoint is {kept[0]}." if kept else "")
            + " Try a lower learning rate or a smaller weight on that term."
        )
    if failing and last:
        warn(f"The last update of {', '.join(failing)} was not finite, and was skipped.")
    return bool(failing)
