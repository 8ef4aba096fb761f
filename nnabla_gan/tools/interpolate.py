"""A looping walk through W, as a GIF."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnabla_core.config.models import Count, FullPath, Positive
from nnabla_core.pictures import grid, save_picture, to_pixels
from nnabla_core.progress import progress, say
from nnabla_gan.tools.common import LatentConfig, check_out


class InterpolateConfig(LatentConfig):
    count: Count = 16
    """Walks, shown side by side."""
    stops: Count = 4
    """Latents that each walk visits before it returns to the first."""
    frames: Count = 20
    """Frames from one stop to the next."""
    frames_per_second: Positive = 20
    """The speed of the GIF."""
    out: FullPath = Path("interpolation.gif")
    """A GIF file."""


def interpolate(run: str, config: InterpolateConfig) -> None:
    check_out(config.out, ".gif")
    model, total = config.open(run), config.stops * config.frames
    stops = np.split(config.styles(model, config.stops * config.count), config.stops)
    frames = []
    for frame in progress(range(total), "Rendering", total):
        stop, part = divmod(frame, config.frames)
        here, there = stops[stop], stops[(stop + 1) % config.stops]
        ease = (1 - np.cos(np.pi * part / config.frames)) / 2
        frames.append(grid(to_pixels(model.render(here + ease * (there - here)))))
    save_picture(np.stack(frames), config.out, config.frames_per_second)
    say(f"Wrote {config.out}")
