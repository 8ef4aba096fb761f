"""The interpolate command."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from diffusion.commands.sample import finite_samples
from diffusion.loading import load
from diffusion.sampling.options import SampleOptions, arguments_of
from nnabla_core import UserError
from nnabla_core.config import EngineConfig, FrameCount, FullPath, Positive, Seeds
from nnabla_core.io import check_video, save_video, say, to_pixels

_USUAL_STOPS = 4


class InterpolateConfig(EngineConfig, SampleOptions):
    """The keys of the interpolate command."""

    seeds: Optional[Seeds] = None
    """The pictures to walk through, as in 1,5,10-12. By default `seed` and the next three."""
    frames: FrameCount = 20
    """Frames from one picture to the next."""
    frames_per_second: Positive = 20
    """The speed of the film."""
    label: Optional[str] = None
    """A class. By default each seed draws its own, and they blend."""
    ema: bool = True
    """Use the averaged weights, not the latest."""
    out: FullPath = Path("interpolation.gif")
    """A .gif or .mp4 file."""


def interpolate(source: str, config: InterpolateConfig) -> None:
    """Write a film that walks through the seeds' pictures, and back to the first."""
    model = load(source, config.engine, config.device, config.ema)
    say(f"Engine: {model.engine.description}.")
    if len(model.shape) == 1:
        raise UserError("interpolate makes a film of images, and this model makes points.")
    options = arguments_of(config, SampleOptions)
    seed = options.pop("seed")
    if config.seeds is not None and config.was_given("seed"):
        raise UserError("seed and seeds both choose the noise. Give one.")
    seeds = config.seeds or range(seed, seed + _USUAL_STOPS)
    count = len(seeds) * config.frames
    check_video(config.out, frames=count, size=model.shape[1:], keys="frames or seeds")
    traces = model.interpolation_traces(seeds, config.frames, config.label, **options)
    frames = (frame for trace in traces for frame in to_pixels(finite_samples(trace)))
    save_video(frames, config.out, config.frames_per_second)
    say(f"Wrote {count} frames to {config.out}")
