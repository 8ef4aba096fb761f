"""What each sample is made from: its random streams, and the arrays that a user hands in."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffusion.processes.process import Process
from nnabla_core import ImageSet, UserError
from nnabla_core.conditions import Condition
from nnabla_core.data import Rows, random_stream
from nnabla_core.io import note_input, to_unit_range

_DRAWN_AT_ONCE = 256  # per sample: a call for each point and step would outlast the network
_DATA_KEYS = {"attributes": "attributes", "prompt": "captions", "paired": "paired"}


@dataclass(frozen=True)
class Streams:
    """The random streams of a set of samples: the first `per_seed` samples of each seed."""

    seeds: Sequence[int]
    per_seed: int = 1

    def __len__(self) -> int:
        return len(self.seeds) * self.per_seed

    def normal(
        self, purpose: str, rows: Iterable[int], shape: tuple[int, ...]
    ) -> Iterator[np.ndarray]:
        """Endless arrays (rows, *shape) of standard normal noise."""
        places = [divmod(int(row), self.per_seed) for row in rows]
        streams = [random_stream(self.seeds[seed], purpose, index) for seed, index in places]
        ahead = max(_DRAWN_AT_ONCE // math.prod(shape), 1)
        while True:
            draws = [stream.standard_normal((ahead, *shape), np.float32) for stream in streams]
            yield from np.stack(draws, axis=1)

    def labels(self, classes: int) -> np.ndarray:
        """A random class for each sample. More samples of a seed keep its first ones."""
        uniform = [random_stream(seed, "labels").random(self.per_seed) for seed in self.seeds]
        return (np.concatenate(uniform) * classes).astype(int)


def checked_rows(name: str, value: Any, *shapes: tuple[int, ...]) -> Rows:
    """An array or an ImageSet as `Rows`, if it has rows of one of the shapes."""
    if isinstance(value, ImageSet):
        _check_shape(name, value.shape, shapes)
        return Rows(value, to_unit_range)
    array = checked_array(name, value, *shapes)
    if not len(array):
        raise UserError(f"{name} is empty.")
    return Rows(array)


def checked_array(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """`value` as a finite array (N, *shape), for one of the shapes. It is not copied."""
    array = np.asarray(value)
    _check_shape(name, array.shape, shapes)
    if array.dtype.kind not in "fi" or not np.isfinite(array.sum(dtype=np.float64)):
        raise UserError(f"{name} must hold finite floats; images run from -1 to 1.")
    return array


def _check_shape(name: str, shape: tuple[int, ...], shapes: Sequence[tuple[int, ...]]) -> None:
    if shape[1:] not in shapes:
        wanted = " or ".join(f"(N, {', '.join(map(str, sides))})" for sides in shapes)
        raise UserError(f"{name} has shape {shape}; this model needs {wanted}.")


def checked_times(t: Any, count: int, process: Process) -> np.ndarray:
    """One time or `count` of them, as float32 (count,) within the process's range."""
    if np.shape(t) not in ((), (count,)):
        raise UserError(f"t has shape {np.shape(t)}; give one value, or {count}.")
    times = np.broadcast_to(np.array(t, np.float32), count)
    first, last = np.array(process.time_range, np.float32)
    if not ((times >= first) & (times <= last)).all():
        raise UserError(f"t must be from {first:g} to {last:g} for this model.")
    return times


def degraded_images(images: Any, process: Process) -> dict[str, Rows]:
    """The condition `degraded` if the process restores images, from whole or small `images`."""
    restoration = process.restoration
    if restoration is None:
        if images is not None:
            raise UserError("This model's network takes no image beside x.")
        return {}
    if images is None:
        raise UserError(
            f"This {restoration.name} model needs a picture to start from: give image=FILE, or "
            "images= in Python."
        )

    def degrade(batch: np.ndarray) -> np.ndarray:
        is_whole = batch.shape[1:] == process.shape
        return restoration.degrade(batch if is_whole else restoration.enlarge(batch))

    rows = checked_rows("images", images, process.shape, restoration.small_shape)
    return {"degraded": Rows(rows, degrade)}


def given_rows(conditions: Sequence[Condition], options: dict[str, Any]) -> dict[Condition, Rows]:
    """Take each condition's argument out of the options, and turn those given into rows."""
    given = {}
    for condition in conditions:
        value = options.pop(condition.key, None)
        if value is not None:
            given[condition] = value if isinstance(value, Rows) else Rows(condition.given(value))
        elif not condition.may_be_hidden:
            raise UserError(f"This model needs {condition.key}, for it never trained without.")
    for key, data_key in _DATA_KEYS.items():
        if options.pop(key, None) is not None:
            raise UserError(f"This model takes no {key}: it was trained without data.{data_key}.")
    return given


def given_inputs(
    conditions: Sequence[Condition], given: Mapping[Condition, Rows], count: int
) -> dict[str, Any]:
    """The network's inputs for `count` samples. Rows repeat, and the rest are hidden."""
    inputs = {}
    for condition in conditions:
        rows = given.get(condition) or Rows(np.zeros((1, *condition.shape)))
        inputs.update(condition.inputs(rows, np.full(count, condition in given)))
    return inputs


def read_array(key: str, path: str | os.PathLike[str]) -> np.ndarray:
    """Map the .npy file that a key names into memory."""
    note_input(path, f"the input {key}")
    try:
        return np.lib.format.open_memmap(os.path.expanduser(path), mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read {key}={path} ({error}). Give an .npy file.") from error
