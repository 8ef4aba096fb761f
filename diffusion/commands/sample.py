"""The sample command."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Optional

import numpy as np

from diffusion.loading import load
from diffusion.model import Diffusion
from diffusion.sampling.arguments import read_array
from diffusion.sampling.drawing import film, scatter, strip
from diffusion.sampling.plan import TraceOptions
from diffusion.sampling.trace import Trace
from nnabla_core import RunError, UserError, open_images
from nnabla_core.config import Count, EngineConfig, FullPath
from nnabla_core.io import (
    check_output,
    check_video,
    note_input,
    save_arrays,
    save_picture,
    save_samples,
    say,
    to_pixels,
    to_unit_range,
)

_USUAL_IMAGES = 16
_USUAL_POINTS = 2000
_USUAL_FRAMES = 10
_FILMS = (".gif", ".mp4")


class SampleConfig(EngineConfig, TraceOptions):
    """The keys of the sample command."""

    count: Optional[Count] = None
    """How many samples; a larger count keeps the first ones. By default 16 images, 2000 points,
    or one for each seed, row of noise or picture given."""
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
    """A picture, a folder or a zip to start from. It is redone by `strength`, or restored by a
    colourisation or super-resolution model."""
    mask: Optional[FullPath] = None
    """A picture that is white where `image` is redone, or a folder with one for each image."""
    trajectory: Optional[FullPath] = None
    """Also write x and the predicted x0 on the way: x.png is a strip, x.gif or x.mp4 a film,
    and x.npz holds the arrays times, x and x0."""
    every: Optional[Count] = None
    """Moves of the sampler between frames of the trajectory. By default about ten frames."""


def sample(source: str, config: SampleConfig) -> None:
    """Draw samples, and write them and perhaps their trajectory."""
    _check_trajectory(config)
    model = load(source, config.engine, config.device, config.ema)
    say(f"Engine: {model.engine.description}.")
    are_points = len(model.shape) == 1
    noise = None if config.noise is None else np.atleast_1d(read_array("noise", config.noise))
    images = None if config.image is None else _read_images(config.image, model)
    mask = None if config.mask is None else _read_masks(config.mask, images, model)
    _check_outputs(config, are_points)

    usual_count = _USUAL_POINTS if are_points else _USUAL_IMAGES
    pictures = max((len(array) for array in (images, mask) if array is not None), default=0)
    given_counts = (len(array) for array in (config.seeds, noise) if array is not None)
    count = config.count or next(given_counts, pictures or usual_count)
    every = None
    if config.trajectory:
        every = config.every or math.ceil(len(model.plan(config)) / _USUAL_FRAMES)

    traces = model.traces(count, every, config.label, noise, images, mask=mask, **config.options())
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
    elif config.trajectory.suffix.lower() not in (".png", ".npz", *_FILMS):
        raise UserError(f"trajectory={config.trajectory} must end in .png, .gif, .mp4 or .npz.")
    elif config.trajectory == config.out.resolve():
        raise UserError(f"trajectory and out are both {config.out}. Rename one.")


def _check_outputs(config: SampleConfig, are_points: bool) -> None:
    out = config.out
    is_file = out.suffix.lower() in (".png", ".npz")
    if are_points and not is_file:
        raise UserError(f"This model makes points, so out={out} must end in .png or .npz.")
    check_output(out, is_file)
    if config.trajectory is not None:
        check = check_video if config.trajectory.suffix.lower() in _FILMS else check_output
        check(config.trajectory, key="trajectory")


def _read_images(path: Path, model: Diffusion) -> np.ndarray:
    """The images at the model's size, or for a restoring model, at what degrading leaves of it."""
    restoration = model.process.restoration
    shape = model.shape if restoration is None else restoration.small_shape
    return to_unit_range(_read_pictures("image", path, shape))


def _read_masks(path: Path, images: np.ndarray | None, model: Diffusion) -> np.ndarray:
    """(N, H, W), from 0 for black to 1 for white."""
    if images is None:
        raise UserError("mask says where a picture is redone. Add image=FILE.")
    masks = _read_pictures("mask", path, (1, *model.shape[1:]))[:, 0] / 255
    if len(masks) > 1 and len(images) not in (1, len(masks)):
        raise UserError(
            f"There are {len(images)} images and {len(masks)} masks. Give one for each."
        )
    return masks


def _read_pictures(key: str, path: Path, shape: tuple[int, ...]) -> np.ndarray:
    if len(shape) == 1:
        raise UserError(f"This model makes points, so it takes no {key}.")
    if not path.exists():
        raise UserError(f"{key}={path} does not exist.")
    note_input(path, f"the input {key}")
    channels, height, width = shape
    return open_images(path, (height, width), channels)[:]


def _save_points(points: np.ndarray, out: Path) -> None:
    if out.suffix.lower() == ".png":
        save_picture(scatter(points, points), out)
    else:
        save_arrays({"arr_0": points}, out)
    say(f"Wrote {len(points)} points to {out}")


def _save_trajectory(trace: Trace, path: Path) -> None:
    if path.suffix.lower() == ".npz":
        save_arrays({"times": trace.times, "x": trace.x, "x0": trace.x0}, path)
    elif path.suffix.lower() in _FILMS:
        save_picture(film(trace), path, frames_per_second=max(len(trace.times) / 3, 1))
    else:
        save_picture(strip(trace), path)
    say(f"Wrote {len(trace.times)} frames to {path}")
