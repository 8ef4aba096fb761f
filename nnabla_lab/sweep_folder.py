"""Give each run of a sweep its sub-folder: that of the same run, if there is one, or a new one.

A run's config.yaml cannot tell whether it is the same run, since a trainer fills in and chooses
keys. So a sweep notes in each sub-folder what it asked for.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from nnabla_core import Checkpoint, Experiment, UserError
from nnabla_core.config import dump_config, guessed, leaves, read_yaml
from nnabla_core.config.load import stored_config
from nnabla_core.io.files import write_text
from nnabla_core.io.outputs import is_run
from nnabla_core.io.yaml_text import dump_yaml, parse_yaml
from nnabla_core.migrate import migrate
from nnabla_core.run import newest_whole
from nnabla_core.run.folder import claimed

NOTE_FILE = ".sweep.yaml"
_DECIDING_RUN_KEYS = ("run.seed", "run.precision", "run.init_from")
_DATA_KEYS = ("data.path", "demonstrations.path")


@dataclass(frozen=True)
class Note:
    """What a sweep asked of one run."""

    config: Experiment
    given: Collection[str]
    """The keys that the command named. An `auto` preset may choose any other for itself."""
    is_finished: bool = False

    @cached_property
    def keys(self) -> dict[str, Any]:
        """The config by dotted key, without the keys that a run writes for itself."""
        keys = leaves(self.config)
        del keys["run.dir"], keys["run.plan"]
        if self.config.run.minutes is not None:
            del keys["run.steps"]
        return keys


@dataclass(frozen=True)
class Place:
    """A sub-folder of a sweep, and the run that it is for."""

    folder: Path
    note: Note

    @property
    def run_folder(self) -> Path:
        """The folder that the run writes to, which for a later stage lies inside `folder`."""
        return self.note.config.run_folder(self.folder)

    def write_note(self, is_finished: bool) -> None:
        """Store the note, which also keeps other sweeps out of the sub-folder."""
        content = {
            "kind": self.note.config.kind,
            "given": sorted(self.note.given),
            "is_finished": is_finished,
            "config": dump_config(self.note.config),
        }
        write_text(self.run_folder / NOTE_FILE, dump_yaml(content), protect=False)

    def remove_if_unused(self) -> None:
        """Take the sub-folder away if its run wrote nothing."""
        if not any(self.run_folder.glob("[!.]*")):
            with suppress(UserError, OSError):  # another process has begun to train there
                with claimed(self.run_folder):
                    (self.run_folder / NOTE_FILE).unlink()
                self.run_folder.rmdir()


@dataclass(frozen=True)
class _Earlier:
    """A run that is in the sweep's folder already, or that a job array is going to train."""

    folder: Path
    note: Note
    header: Checkpoint | None
    has_note: bool
    """A run that no sweep noted is known only by the settings that it was trained with."""

    def is_same(self, wanted: Note, but_for: Collection[str] = ()) -> bool:
        """Whether `wanted` asks for this run, apart from the keys in `but_for`."""
        for key in {**self.note.keys, **wanted.keys}:
            is_filled_in = not self.has_note and wanted.keys.get(key) is None
            differs = self.note.keys.get(key) != wanted.keys.get(key)
            if differs and not is_filled_in and key not in but_for:
                return False
        if self.header is None:
            return set(self.note.given) == set(wanted.given)
        run = wanted.config.run
        is_too_long = run.minutes is None and self.header.step > run.steps
        if is_too_long or self.header.notes.get("changes"):  # it was resumed by hand
            return False
        trained = leaves(self.header.settings(type(wanted.config)))
        return all(
            key in wanted.given and trained.get(key) == wanted.keys.get(key)
            for key in set(self.note.given) ^ set(wanted.given)
            if not key.startswith("run.")
        )

    def goes_on_as(self, wanted: Note, varied: Collection[str]) -> bool:
        """Whether `wanted` takes this run further: for longer, or on another engine, say."""
        old = self.note.config.run
        new = wanted.config.run
        if (old.minutes is None) != (new.minutes is None):
            return False
        if new.minutes is None:
            added: float = new.steps - old.steps
            has_ended = self.header is not None and self.header.step >= old.steps
        else:
            added = new.minutes - (old.minutes or 0)
            has_ended = False
        if added < 0 or (added == 0 and (has_ended or self.note.is_finished)):
            return False
        free = [
            key
            for key in wanted.keys
            if key.startswith("run.") and key not in (*_DECIDING_RUN_KEYS, *varied)
            if key not in self.folder.name  # an earlier sweep varied it
        ]
        return self.is_same(wanted, but_for=free)


class SweepFolder:
    """The folder of a sweep, which may hold the runs of other sweeps too."""

    def __init__(self, folder: Path, model: type[Experiment]) -> None:
        self._model = model
        found = (_read(sub_folder, model) for sub_folder in sorted(folder.glob("*/")))
        self._unclaimed = [earlier for earlier in found if earlier is not None]
        self._claimed: set[Path] = set()
        self._last_change = cache(_last_change)

    def place(self, usual: Path, wanted: Note, varied: Collection[str]) -> Place:
        """The place of a run. A new run gets the sub-folder `usual`, if that is free."""
        same = (earlier for earlier in self._unclaimed if earlier.is_same(wanted))
        further = (earlier for earlier in self._unclaimed if earlier.goes_on_as(wanted, varied))
        earlier = next(same, None)
        is_finished = earlier is not None and self._is_finished(earlier)
        earlier = earlier or next(further, None)
        if earlier is None:
            return Place(self._new_folder(usual), wanted)
        self._unclaimed = [other for other in self._unclaimed if other is not earlier]
        given = earlier.note.given if earlier.has_note else wanted.given
        return Place(earlier.folder, replace(wanted, given=given, is_finished=is_finished))

    def _is_finished(self, earlier: _Earlier) -> bool:
        """A run whose data was touched is opened again. Its trainer refuses data that differs."""
        if earlier.header is None or not earlier.note.is_finished:
            return False
        noted = (self._model.run_folder(earlier.folder) / NOTE_FILE).stat().st_mtime_ns
        paths = filter(None, map(earlier.note.keys.get, _DATA_KEYS))
        return all(self._last_change(Path(path)) <= noted for path in paths)

    def _new_folder(self, usual: Path) -> Path:
        others = (usual.with_name(f"{usual.name}_sweep-{n}") for n in itertools.count(2))
        folder = next(filter(self._is_free, itertools.chain([usual], others)))
        if folder != usual and self._model.stages:  # the next stage finds its runs by their names
            raise UserError(f"{usual} holds a run with other settings. Choose another run.dir.")
        self._claimed.add(folder)
        return folder

    def _is_free(self, folder: Path) -> bool:
        is_used = folder.is_file() or any(self._model.run_folder(folder).glob("*"))
        return not is_used and folder not in self._claimed


def _last_change(path: Path) -> int:
    """When a file, or anything in a folder but the runs kept there, last changed or moved."""
    paths = [path]
    for place, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not is_run(Path(place, name))]
        paths += [Path(place, name) for name in (*folders, *files)]
    return max((one.stat().st_ctime_ns for one in paths if one.exists()), default=0)


def _read(folder: Path, model: type[Experiment]) -> _Earlier | None:
    """The run in a sub-folder, or None if it cannot be one of this sweep's."""
    run_folder = model.run_folder(folder)
    header = None
    with suppress(UserError):  # training reports damaged checkpoints, as that run's failure
        header = newest_whole(run_folder, header_only=True)
    try:
        if (run_folder / NOTE_FILE).is_file():
            stored = guessed(read_yaml(run_folder / NOTE_FILE))
            if stored["kind"] == model.kind:
                values = migrate(guessed(parse_yaml(stored["config"], NOTE_FILE)), model.kind)
                config = stored_config(model, dump_yaml(values))
                note = Note(config, stored["given"], stored["is_finished"])
                return _Earlier(folder, note, header, has_note=True)
        elif header is not None and header.kind == model.kind:
            return _Earlier(folder, Note(header.settings(model), ()), header, has_note=False)
    except UserError:  # the run names a module that this sweep does not
        return None
    except (KeyError, TypeError) as error:
        raise UserError(f"{run_folder / NOTE_FILE} is damaged. Delete it.") from error
    return None
