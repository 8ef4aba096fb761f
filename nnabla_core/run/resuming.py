"""What a resume keeps, accepts and refuses.

A run keeps its stored settings, state, plan and elapsed time. It accepts a change to a key that is
marked `Free` or `Tunable`, and records the second kind. It refuses any other change to its
settings, and any change to its facts, which include the fingerprint of its data.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config import Experiment, OnResume, differences, leaves
from nnabla_core.config.load import Overrides, Request, checkpoint_layer, stored_layer
from nnabla_core.config.merge import Layer, build
from nnabla_core.config.schema import C, Config
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.io.outputs import is_run
from nnabla_core.io.progress import say
from nnabla_core.migrate.images import TrainedData
from nnabla_core.run.averaging import without_stored_ramp
from nnabla_core.run.checkpoint import Checkpoint, newest_whole
from nnabla_core.run.clock import Clock
from nnabla_core.run.folder import check_links, folder_of
from nnabla_core.run.history import read_records
from nnabla_core.run.plan import ENDLESS, Plan, StoredPlan
from nnabla_core.run.results import Change
from nnabla_core.run.task import Task, plan_of
from nnabla_core.run.transfer import matches

_REMEDY = "Choose another run.dir; run.init_from starts a new run from this one's weights."
_MOST_KEYS_MENTIONED = 6
_HASHED_BYTES = 2**28  # of all the files together; beyond that, names and sizes must do
_TRAINED_DATA: ContextVar[TrainedData | None] = ContextVar("trained data", default=None)


@dataclass(frozen=True)
class Start:
    """Where a run stands when `fit` begins or resumes it."""

    step: int
    plan: Plan
    clock: Clock
    data_facts: Mapping[str, str]
    """The fingerprint of data.path, for a task whose own facts name no data."""
    changes: Sequence[Change] = ()
    """The changes of all the run's resumes, this one included."""
    metric_sizes: Mapping[str, Any] | None = None
    """The state of the run's `ExplosionWatch`."""
    unlogged: Mapping[str, float] | None = None
    """The metrics of `step`, if the run stopped after saving it and before evaluating it."""
    repeats_a_plan: bool = False
    """Whether this is a new run that follows another run's run.plan, whatever the clock says."""

    @property
    def has_work(self) -> bool:
        """Whether an iteration or an evaluation is left to do."""
        return self.step < self.plan.steps or self.unlogged is not None


def load_config(
    model: type[C],
    source: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
    default: str | None = None,
) -> C:
    """A config from a YAML file, a preset or a run's folder, changed by `overrides`.

    If the run has begun, its stored settings take the place of the preset's.
    `default` is the preset to use when there is no other.
    """
    request = Request(model, source, overrides, default)
    stored = _stored_layers(request) if issubclass(model, Experiment) else []
    config = request.config(stored)
    names_a_file = source is not None and request.named_run is None
    preset = request.preset() if stored and names_a_file else None
    if preset is not None:
        _mention_kept_keys(preset, build(model, stored), config)
    return without_stored_ramp(config, request.layers, stored)


def begin(config: Experiment, task: Task, source: Checkpoint | None, began: float) -> Start:
    """Start a run, from the weights of `source` if any. The command `began` at that `now()`."""
    plan = plan_of(task, config.run)
    plan.follow(config.run.plan, step=0, seconds=0.0)
    repeats_a_plan = config.run.minutes is not None and plan.steps != ENDLESS
    if repeats_a_plan:
        say(f"Following run.plan, for {plan.steps:,} steps. With run.plan=[] the clock decides.")
    task.start(source)
    clock = Clock(config.run, began, earlier_seconds=0.0)
    return Start(0, plan, clock, _data_facts(config, task), repeats_a_plan=repeats_a_plan)


def resume(
    config: Experiment, task: Task, checkpoint: Checkpoint, changes: list[Change], began: float
) -> Start:
    """Check the task's facts, and give it the checkpoint's state if there is work left."""
    folder = folder_of(config)
    step = checkpoint.step
    data_facts = _data_facts(config, task)
    _check_facts(folder, {**task.facts(), **data_facts}, checkpoint)

    plan = plan_of(task, config.run)
    plan.follow(_stored_plan(config, checkpoint), step, checkpoint.seconds)
    seconds = checkpoint.seconds
    unlogged = checkpoint.notes.get("unlogged") if step <= plan.steps else None
    for record in read_records(folder):
        if record["step"] == step:  # written after the checkpoint, with the evaluation's time
            seconds = max(seconds, record.get("seconds", 0))
            unlogged = None
    earlier_changes = [Change(**change) for change in checkpoint.notes.get("changes", [])]
    start = Start(
        step,
        plan,
        Clock(config.run, began, seconds),
        data_facts,
        changes=[*earlier_changes, *changes],
        metric_sizes=checkpoint.notes.get("metric_sizes"),
        unlogged=unlogged,
    )
    if start.has_work or config.run.save_program:
        task.engine.write(task.resumed_state(checkpoint))
        task.restore(checkpoint.task)
        say(f"Resuming from step {step}.")
        for change in changes:
            say(f"  {change.key} was {change.old} and is now {change.new}.")
    return start


def accepted_changes(config: Experiment, checkpoint: Checkpoint) -> list[Change]:
    """The tunable keys that differ from the checkpoint's. A key that may not change is refused."""
    folder = folder_of(config)
    if checkpoint.kind != config.kind:
        raise UserError(f"{folder} holds a {checkpoint.kind} run. Choose another run.dir.")
    open_keys = _trained_data(checkpoint).open_keys
    changed = [
        difference
        for difference in differences(checkpoint.settings(type(config)), config)
        if not (difference.key in open_keys and difference.old is None)
    ]
    refused = [d for d in changed if d.on_resume is OnResume.REFUSED]
    if refused:
        heading = f"Cannot resume {folder}, because these settings alter the training:"
        lines = [f"  {d.key} was {d.old} and is now {d.new}" for d in refused]
        raise UserError("\n".join([heading, *lines, f"Put them back, or start anew. {_REMEDY}"]))
    return [
        Change(checkpoint.step, d.key, d.old, d.new)
        for d in changed
        if d.on_resume is OnResume.TUNABLE
    ]


def refitted_state(
    checkpoint: Checkpoint, engine: Engine, may_change: Sequence[str]
) -> dict[str, np.ndarray]:
    """A checkpoint's state for an engine whose settings have added or dropped some entries.

    Entries that match a pattern of `may_change` may be new, and keep their initial values, or be
    gone. Any other difference is refused.
    """
    fresh = engine.read()
    for name in sorted(fresh.keys() ^ checkpoint.state.keys()):
        if not matches(name, may_change):
            fate = "add" if name in fresh else "remove"
            raise UserError(f"Cannot resume: the changed settings {fate} '{name}'. {_REMEDY}")
    return {name: checkpoint.state.get(name, value) for name, value in fresh.items()}


@contextmanager
def opening_run(config: Experiment) -> Iterator[None]:
    """If run.dir holds a run, check its links, and open images with its classes and channels.

    A trainer opens its data before it calls `fit`, so this surrounds the whole command.
    """
    folder = config.run_folder(folder_of(config))
    if not config.was_given("run.dir"):
        check_links(folder)
    is_outermost = _TRAINED_DATA.get() is None
    header = newest_whole(folder, header_only=True) if is_outermost else None
    if header is None:
        yield
        return
    trained = _trained_data(header)
    token = _TRAINED_DATA.set(trained)
    try:
        with trained.reading():
            yield
    finally:
        _TRAINED_DATA.reset(token)


def _stored_layers(request: Request[Any]) -> list[Layer]:
    """The newest checkpoint's settings, then config.yaml, which the user may have edited."""
    model = request.model
    folder = model.run_folder(request.folder)
    newest = newest_whole(folder, header_only=True)
    layers = []
    if newest is not None and newest.kind == model.kind:
        layers.append(checkpoint_layer(newest.config))
    elif newest is not None or request.folder != request.named_run:
        return []
    if (folder / "config.yaml").is_file():
        layers.append(stored_layer(model, folder / "config.yaml"))
    return layers


def _mention_kept_keys(preset: Config, stored: Config, config: Config) -> None:
    """Say where the run differs from the preset that the command names."""
    final = leaves(config)
    kept = [
        f"{change.key}={change.new}"
        for change in differences(preset, stored)
        # A key that the preset leaves open is filled in by the trainer, which is no news.
        if change.old is not None and change.key in final and final[change.key] == change.new
    ]
    if kept:
        more = ", ..." if len(kept) > _MOST_KEYS_MENTIONED else ""
        listed = ", ".join(kept[:_MOST_KEYS_MENTIONED])
        say(f"The run keeps its own settings, not the preset's: {listed}{more}")


def _trained_data(checkpoint: Checkpoint) -> TrainedData:
    return _TRAINED_DATA.get() or TrainedData(checkpoint.facts, checkpoint.notes)


def _stored_plan(config: Experiment, checkpoint: Checkpoint) -> StoredPlan:
    """The run.plan of config.yaml if that continues the checkpoint's, or else the checkpoint's."""
    saved = checkpoint.settings(type(config)).run.plan
    return config.run.plan if config.run.plan[: len(saved)] == saved else saved


def _check_facts(folder: Path, facts: Mapping[str, Any], checkpoint: Checkpoint) -> None:
    """Refuse a fact that has changed. A fact that only one side records is not compared."""
    trained = _trained_data(checkpoint)
    for name, value in json.loads(json.dumps(facts)).items():
        stored = checkpoint.facts.get(name, value)
        if stored != value and not trained.is_same(stored):
            subject = "its data has changed. " if _is_about_data(name) else ""
            raise UserError(
                f"Cannot resume {folder}: {subject}{name} gives {value!r:.200}, but the run was "
                f"trained with {stored!r:.200}. {_REMEDY}"
            )


def _is_about_data(fact: str) -> bool:
    return fact.partition(".")[0] == "data"


def _data_facts(config: Experiment, task: Task) -> dict[str, str]:
    """The fingerprint of the files at data.path, unless the task's facts name its data."""
    path = leaves(config).get("data.path")
    declares_its_data = any(map(_is_about_data, task.facts()))
    if declares_its_data or not isinstance(path, str) or not os.path.exists(path):
        return {}
    return {"data.path (files)": _files_fingerprint(Path(path))}


def _files_fingerprint(path: Path) -> str:
    """The size and checksum of a file, or of a folder's files without any runs kept there."""
    files = {"": path} if path.is_file() else {}
    for place, folders, names in os.walk(path):
        folders[:] = [n for n in folders if not n.startswith(".") and not is_run(Path(place, n))]
        visible = (Path(place, name) for name in names if not name.startswith("."))
        files.update(
            {file.relative_to(path).as_posix(): file for file in visible if file.is_file()}
        )
    sizes = {name: files[name].stat().st_size for name in sorted(files)}
    checksum = zlib.crc32(json.dumps(sizes).encode())
    if sum(sizes.values()) <= _HASHED_BYTES:
        for name in sizes:
            checksum = zlib.crc32(files[name].read_bytes(), checksum)
    return f"{sum(sizes.values()):,} bytes at data.path ({checksum:08x})"
