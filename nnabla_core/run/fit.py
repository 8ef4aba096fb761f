"""Start or resume a run, and train it to its end."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Callable, TypeVar

from nnabla_core.config import Experiment
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import RunError, UserError
from nnabla_core.io.outputs import check_output, note_data, recording_inputs
from nnabla_core.io.progress import say, silence, waiting, warn
from nnabla_core.io.stopwatch import now, take_command_start
from nnabla_core.run import resuming
from nnabla_core.run.checkpoint import newest_whole, open_checkpoint
from nnabla_core.run.folder import check_is_ours, claimed, folder_of
from nnabla_core.run.loop import TrainingLoop
from nnabla_core.run.processes import (
    LAUNCH_KEYS,
    check_processes_agree,
    checkpoint_of_process_0,
    cluster_of,
)
from nnabla_core.run.resuming import Start
from nnabla_core.run.task import Task
from nnabla_core.run.writer import RunWriter

_E = TypeVar("_E", bound=Experiment)


def fit(config: _E, make_task: Callable[[_E, Engine], Task]) -> Path:
    """Train for run.steps or run.minutes, resuming if run.dir has a checkpoint. Returns run.dir."""
    began = take_command_start()
    folder = folder_of(config)
    cluster = cluster_of(config)
    # These keys belong to one launch, so they are not stored.
    config = config.changed(dict.fromkeys(LAUNCH_KEYS))
    if config.run.save_program is not None:
        _save_program(config, config.run.save_program, make_task)
        return folder
    with ExitStack() as stack:
        if not cluster.leads:
            stack.enter_context(silence())
        check_is_ours(folder)
        stack.enter_context(resuming.opening_run(config))
        if cluster.leads:
            stack.enter_context(claimed(folder))
        task, start = _prepare(config, cluster, make_task, began)
        check_processes_agree(task.engine, config, [task.facts(), start.data_facts])
        if start.has_work:
            _train(config, task, start)
        else:
            key = "run.steps" if config.run.minutes is None else "run.minutes"
            say(f"{folder} is already at step {start.step}. Raise {key} to go on.")
        if (folder / "samples").is_dir():
            say(f"Pictures: {folder / 'samples'}")
        say(f"Report:   {folder / 'report.html'}")
    return folder


def _train(config: Experiment, task: Task, start: Start) -> None:
    folder = folder_of(config)
    if not task.engine.cluster.leads:
        TrainingLoop(config.run, folder, task, None, start).train()
        return
    with _explaining_a_full_disk(folder), closing(RunWriter(folder, config, task, start)) as writer:
        loop = TrainingLoop(config.run, folder, task, writer, start)
        loop.train()
    say(f"Finished {loop.step} steps in {start.clock.seconds:.0f} s.")
    if start.clock.seconds > max(1.1 * start.clock.budget, start.clock.budget + 10):
        warn("That is over run.minutes. Compiling, evaluating and a stored plan are not cut short.")


def _save_program(config: _E, path: Path, make_task: Callable[[_E, Engine], Task]) -> None:
    with recording_inputs(), resuming.opening_run(config):
        note_data(config.model_dump().get("data") or {})
        check_output(path, key="run.save_program")
        task, start = _prepare(config, ALONE, make_task, now())
        with task.engine.saving_program(path):
            outputs = task.advance(start.step)
    say(f"Wrote {path}. Its first iteration gives:")
    say("\n".join(f"  {name} {float(value):.6g}" for name, value in outputs.items()))


def _prepare(
    config: _E, cluster: Cluster, make_task: Callable[[_E, Engine], Task], began: float
) -> tuple[Task, Start]:
    """Build the task, and give it its first state or that of the newest checkpoint."""
    run = config.run
    with waiting("Reading the checkpoint"):
        resumed = newest_whole(folder_of(config))
    changes = [] if resumed is None else resuming.accepted_changes(config, resumed)

    if cluster.processes > 1:
        say(f"Waiting for all {cluster.processes} processes.")
    engine = Engine(run.engine, run.device, run.seed, run.precision, cluster, run.deterministic)
    resumed = checkpoint_of_process_0(engine, folder_of(config), resumed)
    source = None
    if resumed is None and run.init_from is not None:
        source = open_checkpoint(run.init_from, config.kind)
    say(f"Engine: {engine.description}. Run: {folder_of(config)}")
    say("Preparing the steps. A new model may take a minute or two.")
    with engine.building(), waiting("Preparing"):
        task = make_task(config, engine)
    _check_is_a_task(task)
    with waiting("Preparing"):
        if resumed is None:
            return task, resuming.begin(config, task, source, began)
        return task, resuming.resume(config, task, resumed, changes, began)


def _check_is_a_task(task: object) -> None:
    name = type(task).__name__
    if not isinstance(task, Task):
        raise UserError(f"The task {name} must derive from nnabla_core.Task: class {name}(Task).")
    if not isinstance(getattr(task, "engine", None), Engine):
        raise UserError(
            f"The task {name} has no engine. Its constructor is given the settings and an "
            "engine, and must keep that: self.engine = engine."
        )


@contextmanager
def _explaining_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
        if not is_full or hasattr(error, "show_traceback"):
            raise
        raise RunError(
            f"Cannot write in {folder}: {error.strerror}. Earlier checkpoints are intact: make "
            "room, and the same command resumes the run."
        ) from error
