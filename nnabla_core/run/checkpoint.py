"""The checkpoint file: one HDF5 file with its config, a format version and checksums."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import weakref
from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from nnabla_core.config.load import stored_config
from nnabla_core.config.schema import C
from nnabla_core.errors import RunError, UserError
from nnabla_core.io.files import atomically
from nnabla_core.io.outputs import note_data
from nnabla_core.io.progress import warn
from nnabla_core.io.yaml_text import guessed, parse_yaml
from nnabla_core.migrate import migrate_checkpoint
from nnabla_core.run.signals import uninterrupted

FORMAT_VERSION = 2
_SLICE_BYTES = 2**20  # a task's array that is larger stays in the file until it is asked for


class DamagedCheckpoint(UserError):
    """A file that is cut short, fails a checksum, or is no checkpoint."""


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on from one step, and that a model needs to be loaded."""

    kind: str
    step: int
    config: str
    """The run's settings, as YAML."""
    facts: dict[str, Any]
    """What the settings do not say, such as class names. Plain JSON."""
    state: dict[str, np.ndarray]
    """The engine's state, by full name."""
    task: dict[str, np.ndarray] = field(default_factory=dict)
    """State that the task keeps outside the engine."""
    seconds: float = 0.0
    merit: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """What `fit` remembers for itself, such as the settings that changed. Plain JSON."""

    def settings(self, model: type[C]) -> C:
        """The run's settings, as an instance of its Experiment class."""
        return stored_config(model, self.config)

    def weights(self, scope: str) -> dict[str, np.ndarray]:
        """One scope's variables by local name, as `Engine.write` takes them."""
        return under(f"{scope}/", self.state)

    def save(self, path: Path) -> None:
        """Write the file. An older file of that name stays until the new one is whole."""
        arrays = {"step": np.asarray(self.step, np.int64)}
        arrays.update({f"state/{name}": value for name, value in self.state.items()})
        arrays.update({f"task/{name}": np.asarray(value) for name, value in self.task.items()})
        texts = {"kind": self.kind, "config": self.config, "facts": json.dumps(self.facts)}
        sums = {name: _array_checksum(value) for name, value in arrays.items()}
        try:
            # HDF5 1.10 checksums its own metadata. Through a Python file, a full disk is an
            # ordinary OSError.
            with (
                atomically(path, protect=False) as partial,
                partial.open("w+b") as raw,
                _new_hdf5(raw) as file,
            ):
                for name, value in arrays.items():
                    file.create_dataset(name, data=value).attrs["sha256"] = _fixed(sums[name])
                file.attrs.update({name: _fixed(text) for name, text in texts.items()})
                file.attrs["sha256"] = _fixed(_file_checksum(texts, sums))
                file.attrs.update(format_version=FORMAT_VERSION, seconds=self.seconds)
                if self.notes:
                    file.attrs["notes"] = _fixed(json.dumps(self.notes))
                if self.merit is not None:
                    file.attrs["merit"] = self.merit
        except OSError as error:
            raise RunError(
                f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are intact."
            ) from error


def read_checkpoint(path: Path, header_only: bool = False) -> Checkpoint:
    """Read and check one file. With `header_only`, `state` and `task` are left empty."""
    with path.open("rb") as raw:  # a file that may not be opened is not a damaged one
        try:
            with h5py.File(raw, "r") as file:
                return _parse(path, file, raw.fileno(), header_only)
        except UserError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
            raise DamagedCheckpoint(f"{path} is damaged or is no checkpoint ({error}).") from error


def _parse(path: Path, file: h5py.File, descriptor: int, header_only: bool) -> Checkpoint:
    version = int(file.attrs["format_version"])
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade nnabla-lab."
        )
    names: list[str] = []
    file.visit(names.append)
    members = {name: file[name] for name in names}
    datasets = {name: item for name, item in members.items() if isinstance(item, h5py.Dataset)}
    sums = {name: dataset.attrs["sha256"].decode() for name, dataset in datasets.items()}
    promised_bytes = sum(dataset.nbytes for dataset in datasets.values())  # none is compressed
    if promised_bytes > path.stat().st_size:
        raise DamagedCheckpoint(f"{path} is damaged: it promises more data than it holds.")
    wanted = ["step"] if header_only else list(datasets)
    arrays = {name: _array(datasets[name], descriptor) for name in wanted}
    for name, value in arrays.items():
        if _array_checksum(value) != sums[name]:
            raise DamagedCheckpoint(f"{path} is damaged: '{name}' fails its checksum.")
    texts = {name: bytes(file.attrs[name]).decode() for name in ("kind", "config", "facts")}
    if _file_checksum(texts, sums) != file.attrs["sha256"].decode():
        raise DamagedCheckpoint(f"{path} is damaged: its contents fail their checksum.")
    checkpoint = Checkpoint(
        kind=texts["kind"],
        step=int(arrays["step"]),
        config=texts["config"],
        facts=json.loads(texts["facts"]),
        state=under("state/", arrays),
        task=under("task/", SavedArrays(arrays)),
        seconds=float(file.attrs["seconds"]),
        merit=float(file.attrs["merit"]) if "merit" in file.attrs else None,
        notes=json.loads(file.attrs.get("notes", "{}")),
    )
    return migrate_checkpoint(checkpoint, version)


def _array(dataset: h5py.Dataset, descriptor: int) -> Any:
    """A dataset's values. A replay buffer stays in the file: it may not fit in memory twice."""
    offset = dataset.id.get_offset()  # None unless the values lie in one block
    if dataset.name.startswith("/task/") and dataset.nbytes > _SLICE_BYTES and offset is not None:
        return StoredArray(descriptor, offset, dataset.shape, dataset.dtype)
    return np.asarray(dataset[()])


def checkpoint_path(run: Path, step: int) -> Path:
    """Where a run keeps its checkpoint of this step."""
    return run / "checkpoints" / f"step-{step:08d}.h5"


def step_of(checkpoint: Path) -> int:
    """The step in a checkpoint's file name."""
    return int(checkpoint.stem.removeprefix("step-"))


def checkpoint_files(run: Path) -> list[Path]:
    """A run's checkpoint files, newest first."""
    paths = [p for p in run.glob("checkpoints/*") if re.fullmatch(r"step-\d+\.h5", p.name)]
    return sorted(paths, key=step_of, reverse=True)


def newest_whole(run: Path, header_only: bool = False) -> Checkpoint | None:
    """A run's newest checkpoint, or None. Damaged ones are reported and passed over."""
    problems = []
    for path in checkpoint_files(run):
        try:
            checkpoint = read_checkpoint(path, header_only)
        except DamagedCheckpoint as error:
            problems.append(str(error))
            continue
        for problem in [] if header_only else problems:  # said once, when the weights are read
            warn(f"{problem} Using {path.name} instead.")
        return checkpoint
    if problems:
        raise UserError("\n".join([*problems, "Restore one from a backup, or start a new run."]))
    return None


def open_checkpoint(
    run: str | os.PathLike[str], kind: str | None = None, header_only: bool = False
) -> Checkpoint:
    """Read a checkpoint file, or the newest whole checkpoint in a run's folder."""
    path = Path(os.path.expanduser(run))
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run's folder or a checkpoint file.")
    checkpoint = (newest_whole if path.is_dir() else read_checkpoint)(path, header_only)
    if checkpoint is None:
        raise UserError(
            f"{path} has no checkpoints/step-*.h5. Give a run's folder, or train first."
        )
    if kind not in (None, checkpoint.kind):
        raise UserError(f"{path} holds a {checkpoint.kind} run; a {kind} run is needed here.")
    note_data((guessed(parse_yaml(checkpoint.config, str(path))) or {}).get("data") or {})
    return checkpoint


class StoredArray:
    """An array of one axis or more in a file, from which `array[a:b]` reads rows.

    It keeps the file open, so it outlives the pruning of its checkpoint.
    """

    def __init__(self, descriptor: int, offset: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._offset = offset
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._file = os.fdopen(os.dup(descriptor), "rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, stride = rows.indices(len(self))
        count = max(stop - start, 0)
        self._file.seek(self._offset + start * self._row_bytes)
        values = np.fromfile(self._file, self.dtype, count * math.prod(self.shape[1:]))
        return values.reshape(count, *self.shape[1:])[::stride]

    def slices(self) -> Iterator[np.ndarray]:
        """All the rows, about a megabyte at a time."""
        rows = max(_SLICE_BYTES // self._row_bytes, 1)
        return (self[start : start + rows] for start in range(0, len(self), rows))


class SavedArrays(UserDict):
    """Arrays by name. A `StoredArray` among them is read whole when it is first looked up."""

    def __getitem__(self, name: str) -> np.ndarray:
        if isinstance(self.data[name], StoredArray):
            self.data[name] = self.data[name][:]
        return self.data[name]


def sliceable(saved: Mapping[str, np.ndarray], name: str) -> Any:
    """`saved[name]` without reading it whole: it has `shape`, `dtype`, `len` and `[a:b]`.

    With it, `Task.restore` fills a large buffer without a second copy in memory.
    """
    return saved.data[name] if isinstance(saved, SavedArrays) else saved[name]


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    names = [name for name in arrays if name.startswith(prefix)]
    found = {name.removeprefix(prefix): sliceable(arrays, name) for name in names}
    return SavedArrays(found) if isinstance(arrays, SavedArrays) else found


def _fixed(text: str) -> np.bytes_:
    """Text as a fixed-length string, since HDF5 has no checksum for those of variable length."""
    return np.bytes_(text.encode())


def _array_checksum(array: np.ndarray | StoredArray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    for part in array.slices() if isinstance(array, StoredArray) else [array]:
        digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _file_checksum(texts: Mapping[str, str], sums: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps([texts, sums], sort_keys=True).encode()).hexdigest()


@contextmanager
def _new_hdf5(raw: IO[bytes]) -> Iterator[h5py.File]:
    """A new HDF5 file in `raw`. If Ctrl-C left it open, it would write to a closed `raw` later."""
    with ExitStack() as closing:
        with uninterrupted():
            file = h5py.File(raw, "w", libver=("v110", "v110"))
            closing.callback(uninterrupted()(file.close))
        yield file
