"""Check the arrays and counts that a user hands to a model."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from diffusion.processes.process import Process
from nnabla_core import UserError
from nnabla_core.io import note_input


def read_array(key: str, path: str | os.PathLike[str]) -> np.ndarray:
    """Read the .npy file that a key names."""
    note_input(path, f"the input {key}")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read {key}={path} ({error}). Give an .npy file.") from error


def check_counts(**counts: Any) -> None:
    """Refuse any value that is not a whole number of 1 or more."""
    for name, value in counts.items():
        if not isinstance(value, (int, np.integer)) or value < 1:
            raise UserError(f"{name} is {value!r}; it must be a whole number, 1 or more.")


def checked_array(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """`value` as finite float32 (N, *shape), for one of the shapes."""
    array = np.asarray(value)
    if array.shape[1:] not in shapes:
        wanted = " or ".join(f"(N, {', '.join(map(str, shape))})" for shape in shapes)
        raise UserError(f"{name} has shape {array.shape}; this model needs {wanted}.")
    if array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise UserError(f"{name} must hold finite floats; images run from -1 to 1.")
    return array.astype(np.float32)


def checked_times(t: Any, count: int, process: Process) -> np.ndarray:
    """One time or `count` of them, as float32 (count,) within the process's range."""
    if np.shape(t) not in ((), (count,)):
        raise UserError(f"t has shape {np.shape(t)}; give one value, or {count}.")
    times = np.broadcast_to(np.array(t, np.float32), count)
    first, last = np.array(process.time_range, np.float32)
    if not ((times >= first) & (times <= last)).all():
        raise UserError(f"t must be from {first:g} to {last:g} for this model.")
    return times


def degraded_images(images: Any, count: int, process: Process) -> dict[str, np.ndarray]:
    """The condition `degraded`, if the process restores images. Example i gets image i, cycling."""
    restoration = process.restoration
    if restoration is None:
        if images is not None:
            raise UserError("This model's network takes no image beside x.")
        return {}
    if images is None or not len(images):
        raise UserError(
            f"This {restoration.name} model needs a picture to start from: give image=FILE, or "
            "images= in Python."
        )
    images = checked_array("images", images, process.shape, restoration.small_shape)
    whole = images if images.shape[1:] == process.shape else restoration.enlarge(images)
    return {"degraded": restoration.degrade(whole)[np.arange(count) % len(images)]}
