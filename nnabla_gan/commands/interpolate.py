"""The interpolate command: a looping walk through W, as a GIF or an MP4."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnabla_core.config import Count, FullPath, Positive
from nnabla_core.io import check_video, grid, progress, save_picture, say, to_pixels
from nnabla_gan.commands.common import LatentConfig


class InterpolateConfig(LatentConfig):
    """The keys of the interpolate command."""

    count: Count = 16
    """Walks, shown side by side. With seeds there is one walk, and they are its stops."""
    stops: Count = 4
    """Latents that each walk visits before it returns to the first."""
    frames: Count = 20
    """Frames from one stop to the next."""
    frames_per_second: Positive = 20
    """The speed of the film."""
    out: FullPath = Path("interpolation.gif")
    """A .gif or .mp4 file."""


def interpolate(run: str, config: InterpolateConfig) -> None:
    """Write the walks, slowing down at each stop."""
    model = config.open(run)
    check_video(config.out)
    ws = config.styles(model, config.stops * config.count)
    stops = np.split(ws, config.stops if config.seeds is None else len(config.seeds))
    total = len(stops) * config.frames
    frames = []
    for frame in progress(range(total), "Rendering", total):
        stop, part = divmod(frame, config.frames)
        here = stops[stop]
        there = stops[(stop + 1) % len(stops)]
        ease = (1 - np.cos(np.pi * part / config.frames)) / 2
        frames.append(grid(to_pixels(model.render(here + ease * (there - here)))))
    save_picture(np.stack(frames), config.out, config.frames_per_second)
    say(f"Wrote {config.out}")
