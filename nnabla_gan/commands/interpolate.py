"""The interpolate command: a looping walk through W, as a GIF or an MP4."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from nnabla_core.config import FrameCount, FullPath
from nnabla_core.io import check_video, grid, grid_size, progress, save_video, say
from nnabla_gan.commands.common import GridSide, LatentConfig


class InterpolateConfig(LatentConfig):
    """The keys of the interpolate command."""

    count: GridSide = 16
    """Walks, shown side by side. With seeds there is one walk, and they are its stops."""
    stops: FrameCount = 4
    """Latents that each walk visits before it returns to the first."""
    frames: FrameCount = 20
    """Frames from one stop to the next."""
    frames_per_second: Annotated[float, Field(ge=0.01, le=240)] = 20
    """The speed of the film."""
    out: FullPath = Path("interpolation.gif")
    """A .gif or .mp4 file."""


def interpolate(run: str, config: InterpolateConfig) -> None:
    """Write the walks, slowing down at each stop."""
    model = config.open(run)
    walks = config.count if config.seeds is None else 1
    count = config.picture_count(config.stops * walks)
    total = count // walks * config.frames
    size = grid_size(walks, model.architecture.image_shape[1:])
    check_video(config.out, frames=total, size=size, keys="frames, stops or count")
    path = _eased_loop(config.style_batches(model, count, size=walks), config.frames)
    frames = (grid(model.render(ws, output="uint8")) for ws in progress(path, "Rendering", total))
    save_video(frames, config.out, config.frames_per_second)
    say(f"Wrote {config.out}")


def _eased_loop(stops: Iterator[np.ndarray], frames: int) -> Iterator[np.ndarray]:
    """The ws of each frame, from each stop to the next and from the last back to the first."""
    first = next(stops)
    here = first
    for there in chain(stops, [first]):
        for frame in range(frames):
            ease = (1 - np.cos(np.pi * frame / frames)) / 2
            yield here + ease * (there - here)
        here = there
