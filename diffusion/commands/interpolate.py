"""The interpolate command."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

import numpy as np

from diffusion.loading import load
from diffusion.sampling.plan import SampleOptions
from nnabla_core import RunError, UserError
from nnabla_core.config import Count, EngineConfig, FullPath, Positive, Seeds
from nnabla_core.io import check_video, save_picture, say, to_pixels

_USUAL_STOPS = 4


class InterpolateConfig(EngineConfig, SampleOptions):
    """The keys of the interpolate command."""

    seeds: Optional[Seeds] = None
    """The pictures to walk through, as in 1,5,10-12. By default `seed` and the next three."""
    frames: Count = 20
    """Frames from one picture to the next."""
    frames_per_second: Positive = 20
    """The speed of the film."""
    label: Optional[str] = None
    """A class, by name or position. By default each seed draws its own, and they blend."""
    ema: bool = True
    """Use the averaged weights, not the latest."""
    out: FullPath = Path("interpolation.gif")
    """A .gif or .mp4 file."""


def interpolate(source: str, config: InterpolateConfig) -> None:
    """Write a film that walks through the seeds' pictures, and back to the first."""
    model = load(source, config.engine, config.device, config.ema)
    check_video(config.out)
    say(f"Engine: {model.engine.description}.")
    if len(model.shape) == 1:
        raise UserError("interpolate makes a film of images, and this model makes points.")
    options = config.options()
    seed = options.pop("seed")
    if config.seeds is not None and config.was_given("seed"):
        raise UserError("seed and seeds both choose the noise. Give one.")
    seeds = config.seeds or range(seed, seed + _USUAL_STOPS)
    frames = model.interpolate(seeds, config.frames, config.label, **options)
    if not np.isfinite(frames).all():
        raise RunError("The samples are not finite. Try more steps, or less guidance.")
    save_picture(to_pixels(frames), config.out, config.frames_per_second)
    say(f"Wrote {len(frames)} frames to {config.out}")
