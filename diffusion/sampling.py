"""The sample command."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Optional

import numpy as np

from diffusion.arguments import read_array
from diffusion.drawing import film, scatter, strip
from diffusion.loading import load
from diffusion.model import Diffusion, SampleOptions
from diffusion.trace import Trace
from nnabla_core import RunError, UserError, open_images
from nnabla_core.config.models import Count, EngineConfig, FullPath
from nnabla_core.data import picture_files
from nnabla_core.data.images import read_picture
from nnabla_core.files import check_writable, save_arrays
from nnabla_core.pictures import save_picture, save_samples, to_pixels, to_unit_range
from nnabla_core.progress import say

_IMAGES, _POINTS, _FRAMES = 16, 2000, 10


class SampleConfig(EngineConfig, SampleOptions):
    count: Optional[Count] = None
    """How many samples; a larger count keeps the first ones. By default 16 images, 2000 points,
    or one for each row of noise or each picture given."""
    out: FullPath = Path("samples.png")
    """x.png is a grid, x.npz holds arr_0 as uint8 NHWC, anything else is a folder of PNG files.
    For points, x.png is a scatter plot and x.npz holds float32 (N, D)."""
    label: Optional[str] = None
    """A class, by name or position. By default each sample draws its own."""
    ema: bool = True
    """Use the averaged weights, not the latest."""
    noise: Optional[FullPath] = None
    """An .npy file of starting noise, (N, C, H, W) or (N, D)."""
    image: Optional[FullPath] = None
    """What a colourisation or super-resolution model restores: a picture, a folder or a zip."""
    trajectory: Optional[FullPath] = None
    """Also write x and the predicted x0 on the way: x.png is a strip, x.gif a film, and x.npz
    holds the arrays times, x and x0."""
    every: Optional[Count] = None
    """Evaluations between frames of the trajectory. By default there are about ten frames."""


def sample(source: str, config: SampleConfig) -> None:
    _check_trajectory(config)
    model = load(source, config.engine, config.device, config.ema)
    say(f"Engine: {model.engine.description}.")
    are_points = len(model.shape) == 1
    options = config.model_dump(include=set(SampleOptions.model_fields))
    _check_out(config.out, are_points)
    noise = None if config.noise is None else np.atleast_1d(read_array("noise", config.noise))
    images = None if config.image is None else _read_pictures(config.image, model)
    given = [len(array) for array in (noise, images) if array is not None]
    count = config.count or (*given, _POINTS if are_points else _IMAGES)[0]
    every = config.every or math.ceil(len(model.table(config)) / _FRAMES)

    traces = model.traces(
        count, every if config.trajectory else None, config.label, noise, images, **options
    )
    first = next(traces)  # so that bad input is refused before anything is written
    kept: list[Trace] = []

    def batches() -> Iterator[np.ndarray]:
        for trace in chain([first], traces):
            if not np.isfinite(trace.samples).all():
                raise RunError("The samples are not finite. Try more steps, or less guidance.")
            if config.trajectory:
                kept.append(trace)
            yield trace.samples

    if are_points:
        _save_points(np.concatenate(list(batches())), config.out)
    else:
        save_samples(map(to_pixels, batches()), count, config.out)
    if config.trajectory:
        _save_trajectory(Trace.joined(kept), config.trajectory)
    say(f"Each sample took {first.evaluations} network evaluations.")


def _check_trajectory(config: SampleConfig) -> None:
    if config.trajectory is None:
        if config.every is not None:
            raise UserError("every sets the frames of a trajectory. Add trajectory=x.png.")
    elif config.trajectory.suffix.lower() not in (".png", ".gif", ".npz"):
        raise UserError(f"trajectory={config.trajectory} must end in .png, .gif or .npz.")
    elif config.trajectory == config.out.resolve():
        raise UserError(f"trajectory and out are both {config.out}. Rename one.")
    else:
        check_writable(config.trajectory, is_file=True, key="trajectory")


def _check_out(out: Path, are_points: bool) -> None:
    is_file = out.suffix.lower() in (".png", ".npz")
    if are_points and not is_file:
        raise UserError(f"This model makes points, so out={out} must end in .png or .npz.")
    check_writable(out, is_file)


def _read_pictures(path: Path, model: Diffusion) -> np.ndarray:
    """At the size and with the channels that are left after degrading."""
    if not model.process.path.restores:
        raise UserError("This model starts from noise alone, so it takes no image.")
    if not path.exists():
        raise UserError(f"image={path} does not exist.")
    channels, size, _ = model.process.path.degraded_shape
    if path.is_dir() or not picture_files.is_picture(path.name):
        return to_unit_range(open_images(path, size, channels)[:])
    return to_unit_range(read_picture(path, size, channels)[None])


def _save_points(points: np.ndarray, out: Path) -> None:
    if out.suffix.lower() == ".png":
        save_picture(scatter(points, points), out)
    else:
        save_arrays({"arr_0": points}, out)
    say(f"Wrote {len(points)} points to {out}")


def _save_trajectory(trace: Trace, path: Path) -> None:
    if path.suffix.lower() == ".npz":
        save_arrays({"times": trace.times, "x": trace.x, "x0": trace.x0}, path)
    elif path.suffix.lower() == ".gif":
        save_picture(film(trace), path, frames_per_second=max(len(trace.times) / 3, 1))
    else:
        save_picture(strip(trace), path)
    say(f"Wrote {len(trace.times)} frames to {path}")
