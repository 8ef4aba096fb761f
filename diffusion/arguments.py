"""Check the arrays and labels that a user hands to a model."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from diffusion.processes.paths import Path
from nnabla_core import UserError


def read_array(key: str, path: str | os.PathLike[str]) -> np.ndarray:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read {key}={path} ({error}). Give an .npy file.") from error


def check_counts(**counts: Any) -> None:
    for name, value in counts.items():
        if not isinstance(value, (int, np.integer)) or value < 1:
            raise UserError(f"{name} is {value!r}; it must be a whole number, 1 or more.")


def checked_array(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """float32 (N, *shape), for one of the shapes."""
    array = np.asarray(value)
    if array.shape[1:] not in shapes:
        wanted = " or ".join(f"(N, {', '.join(map(str, shape))})" for shape in shapes)
        raise UserError(f"{name} has shape {array.shape}; this model needs {wanted}.")
    if array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise UserError(f"{name} must hold finite floats; images run from -1 to 1.")
    return array.astype(np.float32)


def per_example(name: str, value: Any, count: int, dtype: type) -> np.ndarray:
    if np.shape(value) not in ((), (count,)):
        raise UserError(f"{name} has shape {np.shape(value)}; give one value, or {count}.")
    return np.broadcast_to(np.array(value, dtype), count)


def degraded_images(images: Any, count: int, path: Path) -> dict[str, np.ndarray]:
    """The input `degraded`, if the path has one. Example i gets image i, cycling."""
    if not path.restores:
        if images is not None:
            raise UserError("This model starts from noise alone, so it takes no image.")
        return {}
    if images is None or not len(images):
        raise UserError(
            f"This {path.name} model needs a picture to start from: give image=FILE, or "
            "images= in Python."
        )
    images = checked_array("images", images, path.shape, path.degraded_shape)
    whole = images if images.shape[1:] == path.shape else path.enlarge(images)
    return {"degraded": path.degrade(whole)[np.arange(count) % len(images)]}
