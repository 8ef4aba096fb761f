"""The training loop. It knows no batch, loss or environment."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Callable, TypeVar

from nnabla_core.config.models import Experiment, RunConfig
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import Interrupted, RunError
from nnabla_core.files import check_writable
from nnabla_core.progress import progress, say, silence, warn
from nnabla_core.run import folder as run_folder
from nnabla_core.run.checkpoint import checkpoint_files, newest_whole, open_checkpoint
from nnabla_core.run.records import Onlooker, Records
from nnabla_core.run.signals import deferred_signals
from nnabla_core.run.task import Task
from nnabla_core.run.team import LAUNCH_KEYS, StopRequests, check_in_step, cluster_of

_E = TypeVar("_E", bound=Experiment)


def fit(config: _E, make_task: Callable[[_E, Engine], Task]) -> Path:
    """Train until run.steps, resuming if run.dir holds a checkpoint. Returns the run's folder."""
    run, folder, cluster = config.run, run_folder.folder_of(config), cluster_of(config)
    config = config.changed(dict.fromkeys(LAUNCH_KEYS))  # so that config.yaml starts anywhere
    if run.save_program is not None:
        _save_program(config, run.save_program, make_task)
        return folder
    with ExitStack() as stack:
        stack.enter_context(run_folder.claimed(folder) if cluster.leads else silence())
        task, step, seconds = _prepare(config, cluster, make_task)
        check_in_step(task.engine, config, step, task.facts())
        if step >= run.steps:
            say(f"{folder} is already at step {step}. Raise run.steps to go on.")
        elif cluster.leads:
            stack.enter_context(run_folder.explaining_write_errors(folder))
            run_folder.set_aside_damaged(folder, step)
            records = Records(folder, config, task, step, seconds)
            stack.enter_context(closing(records.history))
            _train(run, folder, task, records, step)
            say(f"Finished {run.steps} steps in {records.seconds:.0f} s.")
        else:
            _train(run, folder, task, Onlooker(task), step)
        _say_where(folder)
    return folder


def _save_program(config: _E, path: Path, make_task: Callable[[_E, Engine], Task]) -> None:
    check_writable(path, is_file=True, key="run.save_program")
    task, step, _ = _prepare(config, ALONE, make_task)
    with task.engine.saving_program(path):
        outputs = task.advance(step)
    say(f"Wrote {path}. Its first iteration gives:")
    say("\n".join(f"  {name} {float(value):.6g}" for name, value in outputs.items()))


def _say_where(folder: Path) -> None:
    if (folder / "samples").is_dir():
        say(f"Pictures: {folder / 'samples'}")
    say(f"Report:   {folder / 'report.html'}")


def _prepare(
    config: _E, cluster: Cluster, make_task: Callable[[_E, Engine], Task]
) -> tuple[Task, int, float]:
    """(the task; its step; its seconds so far)."""
    run, folder = config.run, run_folder.folder_of(config)
    resumed, source = newest_whole(folder), None
    if resumed is None:
        run_folder.check_nothing_is_overwritten(folder)
        source = None if run.init_from is None else open_checkpoint(run.init_from, config.kind)
    else:
        run_folder.check_same_training(config, resumed)

    if cluster.processes > 1:
        say(f"Waiting for all {cluster.processes} processes.")
    engine = Engine(run.engine, run.device, run.seed, run.precision, cluster)
    say(f"Engine: {engine.description}. Run: {folder}")
    say("Preparing the steps. A new model may take a minute or two.")
    task = make_task(config, engine)
    if resumed is None:
        task.start(source)
        return task, 0, 0.0

    run_folder.check_same_facts(folder, task.facts(), resumed)
    if resumed.step < run.steps or run.save_program:
        engine.write(resumed.state)
        task.restore(resumed.task)
        say(f"Resuming from step {resumed.step}.")
    return task, resumed.step, resumed.seconds


def _train(
    run: RunConfig, folder: Path, task: Task, records: Records | Onlooker, first: int
) -> None:
    outputs: dict[str, Any] = {}
    save_is_due = False
    with deferred_signals() as signals:
        requests = StopRequests(task.engine, signals)
        for iteration in progress(range(first, run.steps), "Training", run.steps, first):
            outputs.update(task.advance(iteration))
            step, stopping = iteration + 1, requests.signal()
            last = step == run.steps
            evaluate = last or step % run.eval_every == 0
            log = evaluate or step % run.log_every == 0
            save_is_due |= step % run.checkpoint_every == 0
            if not (log or save_is_due or stopping):
                continue

            skipping = _check_health(task.engine, run, folder, outputs, last)
            if log:
                records.log(step, outputs, evaluate)
                outputs = {}
            # While a step is being skipped the weights are suspect, and must not displace
            # a good checkpoint.
            if last or stopping or (save_is_due and not skipping):
                records.save(step, pruning=not skipping)
                save_is_due = False
            if (last or stopping) and task.engine.cluster.processes > 1:
                task.engine.gather([0])()  # no process leaves before the save is whole
            if stopping and not last:
                message = f"Stopped and saved at step {step}. The same command resumes the run."
                raise Interrupted(message, stopping)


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
