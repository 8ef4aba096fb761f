"""The commands that draw pictures: sample and interpolate."""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Optional

import numpy as np

from diffusion.loading import load
from diffusion.model import Diffusion, implied_count
from diffusion.reading import WeightOptions
from diffusion.sampling.inputs import given_rows, read_array
from diffusion.sampling.loop import Trace
from diffusion.sampling.options import SampleOptions, TraceOptions, arguments_of
from diffusion.sampling.plots import film, film_size, scatter, strip, strip_size
from nnabla_core import Config, ImageSet, RunError, UserError, open_images
from nnabla_core.config import (
    Count,
    EngineConfig,
    FrameCount,
    FullPath,
    Positive,
    SampleCount,
    Seeds,
)
from nnabla_core.data import Rows, open_paired
from nnabla_core.io import (
    check_output,
    check_picture,
    check_samples,
    check_video,
    note_input,
    save_arrays,
    save_picture,
    save_samples,
    save_video,
    say,
    seed_names,
    to_pixels,
    warn,
)

_USUAL_IMAGES = 16
_USUAL_POINTS = 2000
_USUAL_FRAMES = 10
_USUAL_STOPS = 4
_PICTURES = (".png", ".jpg", ".jpeg")
_FILMS = (".gif", ".mp4")
_LUMA = np.array([0.299, 0.587, 0.114])


class LoadConfig(WeightOptions, EngineConfig):
    """The keys that say how a command loads its model."""

    precision: Literal["float32", "mixed"] = "float32"
    """mixed is the fastest arithmetic of the device that is at least as exact as bfloat16."""

    def load(self, source: str) -> Diffusion:
        """Load the model, and say which engine runs it."""
        model = load(source, self.engine, self.device, self.ema, self.precision, self.ema_width)
        say(f"Engine: {model.engine.description}.")
        return model


class GivenConditions(Config):
    """The keys that give a model its conditions. One that is left out is left open."""

    attributes: Optional[str] = None
    """A number for each attribute, in the data's units: 3,0.5 or size=3,x=0.5."""
    prompt: Optional[str] = None
    """A text, for a model trained with captions."""
    paired: Optional[FullPath] = None
    """A partner, such as a sketch: a picture, or a folder of them that take turns."""
    given: tuple[str, ...] = ()
    """For conditions of your own, each as NAME=VALUE, in a list: ["mine=1,2"]."""

    def rows_for(self, model: Diffusion) -> dict[str, Any]:
        """The conditions as arguments of `Diffusion.sample`."""
        values = {"attributes": self.attributes, "prompt": self.prompt, "paired": self.paired}
        values.update(entry.partition("=")[::2] for entry in self.given)
        rows = given_rows(model.recipe.conditions, values)
        if values:
            raise UserError(f"given: this model has no condition '{next(iter(values))}'.")
        return {condition.key: one for condition, one in rows.items()}


class SampleConfig(LoadConfig, TraceOptions, GivenConditions):
    """The keys of the sample command."""

    count: Optional[SampleCount] = None
    """How many samples; a larger count keeps the first ones. By default 16 images, 2000 points,
    or one for each seed, row of noise or picture given."""
    out: FullPath = Path("samples.png")
    """x.png or x.jpg is a grid, x.npz holds arr_0 as uint8 NHWC, and a name with no such ending is
    a folder of PNG files. For points, a picture is a scatter plot and x.npz holds float32."""
    label: Optional[str] = None
    """A class. By default each sample draws its own."""
    noise: Optional[FullPath] = None
    """An .npy file of starting noise, (N, C, H, W) or (N, D)."""
    image: Optional[FullPath] = None
    """A picture, a folder or a zip to start from. It is redone by `strength`, or restored by a
    colourisation or super-resolution model."""
    mask: Optional[FullPath] = None
    """A picture that is white where `image` is redone, or a folder of them, matched by name."""
    trajectory: Optional[FullPath] = None
    """Also write x and the predicted x0 on the way: x.png is a strip, x.gif or x.mp4 a film,
    and x.npz holds the arrays times, x and x0."""
    every: Optional[Count] = None
    """Moves of the sampler between frames of the trajectory. By default about ten frames."""


class InterpolateConfig(LoadConfig, SampleOptions, GivenConditions):
    """The keys of the interpolate command."""

    seeds: Optional[Seeds] = None
    """The pictures to walk through, as in 1,5,10-12. By default `seed` and the next three."""
    frames: FrameCount = 20
    """Frames from one picture to the next."""
    frames_per_second: Positive = 20
    """The speed of the film."""
    label: Optional[str] = None
    """A class. By default each seed draws its own, and they blend."""
    out: FullPath = Path("interpolation.gif")
    """A .gif or .mp4 file."""


def sample(source: str, config: SampleConfig) -> None:
    """Draw samples, and write them and perhaps their trajectory."""
    model = config.load(source)
    noise = None if config.noise is None else np.atleast_1d(read_array("noise", config.noise))
    images = None if config.image is None else _open_images(config.image, model)
    mask = None if config.mask is None else _open_masks(config.mask, images)
    are_points = len(model.shape) == 1
    usual_count = _USUAL_POINTS if are_points else _USUAL_IMAGES
    given = config.rows_for(model)
    config = model.with_usual_guidance(config, given)
    several = [rows for rows in given.values() if len(rows) > 1]
    count = (
        config.count or implied_count(config.seeds, noise, images, mask, *several) or usual_count
    )
    names = seed_names(config.seeds)
    if are_points:
        _check_points_out(config.out)
    else:
        check_samples(config.out, count, model.shape, names=names)

    options = arguments_of(config, TraceOptions)
    options.update(labels=config.label, noise=noise, images=images, mask=mask, **given)
    every = _frame_interval(config, model, count)
    if every or are_points:  # these are written whole
        traces = iter([model.trace(count, every, **options)])
    else:
        traces = model.traces(count, **options)

    first = next(traces)
    if are_points:
        _save_points(_finite_samples(first), config.out)
    else:
        batches = (to_pixels(_finite_samples(trace)) for trace in chain([first], traces))
        save_samples(batches, count, config.out, names=names)
    if config.trajectory is not None:
        _save_trajectory(first, config.trajectory)
    say(f"Network evaluations for each sample: {first.evaluations}.")


def interpolate(source: str, config: InterpolateConfig) -> None:
    """Write a film that walks through the seeds' pictures, and back to the first."""
    model = config.load(source)
    if len(model.shape) == 1:
        raise UserError("interpolate makes a film of images, and this model makes points.")
    given = config.rows_for(model)
    options = {**arguments_of(model.with_usual_guidance(config, given), SampleOptions), **given}
    seed = options.pop("seed")
    if config.seeds is not None and config.was_given("seed"):
        raise UserError("seed and seeds both choose the noise. Give one.")
    seeds = config.seeds or range(seed, seed + _USUAL_STOPS)
    count = len(seeds) * config.frames
    check_video(config.out, frames=count, size=model.shape[1:], keys="frames or seeds")
    traces = model.interpolation_traces(seeds, config.frames, config.label, **options)
    frames = (frame for trace in traces for frame in to_pixels(_finite_samples(trace)))
    save_video(frames, config.out, config.frames_per_second)
    say(f"Wrote {count} frames to {config.out}")


def _finite_samples(trace: Trace) -> np.ndarray:
    """The trace's samples, or an error if sampling diverged."""
    if not np.isfinite(trace.samples).all():
        raise RunError("The samples are not finite. Try more steps, or less guidance.")
    return trace.samples


def _frame_interval(config: SampleConfig, model: Diffusion, count: int) -> int | None:
    """The moves between the frames of a trajectory that can be written. None if there is none."""
    path = config.trajectory
    if path is None:
        if config.every is not None:
            raise UserError("every sets the frames of a trajectory. Add trajectory=x.png.")
        return None
    if path == config.out.resolve():
        raise UserError(f"trajectory and out are both {config.out}. Rename one.")
    moves = len(model.plan(config))
    every = config.every or math.ceil(moves / _USUAL_FRAMES)
    frames = math.ceil(moves / every) + 1
    remedy = "count, or raise every"
    if path.suffix.lower() in _FILMS:
        check_video(path, "trajectory", frames, film_size(count, model.shape), remedy)
    elif path.suffix.lower() in _PICTURES:
        check_picture(path, "trajectory", strip_size(frames, count, model.shape), remedy)
    elif path.suffix.lower() == ".npz":
        check_output(path, key="trajectory")
    else:
        raise UserError(f"trajectory={path} must end in .png, .jpg, .gif, .mp4 or .npz.")
    return every


def _check_points_out(out: Path) -> None:
    if out.suffix.lower() not in (*_PICTURES, ".npz"):
        raise UserError(f"This model makes points, so out={out} must end in .png, .jpg or .npz.")
    check_output(out)


def _open_images(path: Path, model: Diffusion) -> ImageSet:
    """The images at the model's size, or for a restoring model, at what degrading leaves of it."""
    if len(model.shape) == 1:
        raise UserError("This model makes points, so it takes no image.")
    restoration = model.process.restoration
    channels, height, width = model.shape if restoration is None else restoration.small_shape
    _note_pictures("image", path)
    return open_images(path, (height, width), channels, split="all", labels="none")


def _open_masks(path: Path, images: ImageSet | None) -> Rows:
    """A mask (H, W) for each image. One image gets all the masks, unless one has its name."""
    if images is None:
        raise UserError("mask says where a picture is redone. Add image=FILE.")
    _note_pictures("mask", path)
    if len(images) == 1:
        _, _, height, width = images.shape
        pictures = open_images(path, (height, width), channels=4, split="all", labels="none")
        with suppress(UserError):
            pictures = open_paired(images, path, channels=4)
    else:
        pictures = open_paired(images, path, channels=4)
    masks = Rows(pictures, lambda batch: np.stack([_whiteness(mask) for mask in batch]))
    if not any(masks[np.array([index])].max() >= 0.5 for index in range(len(masks))):
        warn(f"mask={path} has no white at the model's size, so nothing is redone.")
    return masks


def _whiteness(mask: np.ndarray) -> np.ndarray:
    """How white each pixel of a uint8 mask (4, H, W) is, from 0 to 1."""
    opacity = mask[3] / 255
    grey = np.tensordot(_LUMA, mask[:3], 1)
    if grey.max() < 1.5:  # a mask of labels, saved as 0 and 1
        return grey * opacity + 1 - opacity
    on_white = grey / 255 * opacity + 1 - opacity
    is_white_paint = on_white.min() > 0.95  # on a clear layer, of which only the paint is meant
    return opacity if is_white_paint else on_white


def _note_pictures(key: str, path: Path) -> None:
    if not path.exists():
        raise UserError(f"{key}={path} does not exist.")
    note_input(path, f"the input {key}")


def _save_points(points: np.ndarray, out: Path) -> None:
    if out.suffix.lower() in _PICTURES:
        save_picture(scatter(points, points), out)
    else:
        save_arrays({"arr_0": points}, out)
    say(f"Wrote {len(points)} points to {out}")


def _save_trajectory(trace: Trace, path: Path) -> None:
    if path.suffix.lower() == ".npz":
        save_arrays({"times": trace.times, "x": trace.x, "x0": trace.x0}, path)
    elif path.suffix.lower() in _FILMS:
        save_video(film(trace), path, frames_per_second=max(len(trace.times) / 3, 1))
    else:
        save_picture(strip(trace), path)
    say(f"Wrote {len(trace.times)} frames to {path}")
