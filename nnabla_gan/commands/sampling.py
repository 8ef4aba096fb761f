"""The commands that draw pictures from latents: sample, mix and interpolate."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Optional

import numpy as np
from pydantic import Field, model_validator

from nnabla_core import UserError
from nnabla_core.config import FrameCount, FullPath, Natural, SampleCount, Seeds
from nnabla_core.io import (
    check_picture,
    check_samples,
    check_video,
    grid,
    grid_size,
    progress,
    save_picture,
    save_samples,
    save_video,
    say,
    seed_names,
    to_pixels,
)
from nnabla_gan.commands.common import ToolConfig, load_arrays, projection_shapes
from nnabla_gan.config import warn_unused
from nnabla_gan.model import Noise, NoiseMode, StyleGan

GridSide = Annotated[int, Field(ge=1, le=1000)]
"""A number of pictures that stand side by side."""


class LatentConfig(ToolConfig):
    """The keys of the commands that draw new latents."""

    psi: float = 1.0
    """Truncation: below 1 trades variety for quality, and 0 gives the average image."""
    label: Optional[str] = None
    """The name of a class. By default each latent picks its own."""
    attributes: Optional[str] = None
    """A number for each attribute, in the data's units: 3,0.5 or size=3,x=0.5. By default each
    latent picks those of a training picture."""
    seeds: Optional[Seeds] = None
    """Single pictures, such as 1,5,10-20, in place of seed. Each is the first of its seed."""

    @model_validator(mode="after")
    def _check_seeds(self) -> LatentConfig:
        if self.seeds is not None and self.was_given("seed"):
            raise ValueError("seed and seeds both choose the pictures. Give one")
        return self

    def picture_count(self, count: int) -> int:
        """The number of `seeds`, or `count` if there are none."""
        if self.seeds is None:
            return count
        warn_unused(self, ["count", "columns", "stops"], "beside seeds")
        return len(self.seeds)

    def style_batches(
        self, model: StyleGan, count: int, size: int, cutoff: int | None = None
    ) -> Iterator[np.ndarray]:
        """The ws of `count` pictures, `size` at a time. psi truncates below `cutoff`."""
        if self.seeds is None:
            latents = model.latent_batches(count, self.seed, size)
        else:
            seeds = self.seeds
            latents = (model.latents_of(seeds[i : i + size]) for i in range(0, count, size))
        return (model.styles(z, self.psi, self.label, cutoff, self.attributes) for z in latents)


class ProjectedOrNewConfig(LatentConfig):
    """The keys of the commands that work on new samples or on a projected picture."""

    noise: NoiseMode = "constant"
    """The per-pixel noise. A projection keeps its own, unless this is given."""
    projection: Optional[FullPath] = None
    """Use the one picture that `project` saved in this file, instead of new samples."""


class Selection:
    """The pictures that a command's keys choose: new samples, those of seeds, or a projection."""

    def __init__(self, model: StyleGan, config: ProjectedOrNewConfig, count: int) -> None:
        self.model = model
        self.config = config
        self.count = config.picture_count(count)
        self.names = seed_names(config.seeds)
        self._noise: Noise = config.noise
        self._projected = None
        if config.projection is None:
            return
        if config.seeds is not None:
            raise UserError("projection and seeds both choose the pictures. Give one.")
        warn_unused(config, ["count", "psi", "label", "attributes"], "beside projection")
        if config.noise != "random":
            warn_unused(config, ["seed"], "beside projection, unless noise=random")
        self.count = 1
        self._projected, *maps = load_arrays(config.projection, projection_shapes(model), "project")
        if not config.was_given("noise"):
            self._noise = maps

    def styles(self, size: int = 0, cutoff: int | None = None) -> Iterable[np.ndarray]:
        """The pictures' ws, in batches of `size` or of the model's batch size."""
        if self._projected is not None:
            return [self._projected]
        size = size or self.model.batch_size
        return self.config.style_batches(self.model, self.count, size, cutoff)

    def rendered(self, styles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """uint8 batches from batches of ws. The nth picture always has the same noise."""
        seed = self.config.seeds or self.config.seed
        first = 0
        for ws in styles:
            yield to_pixels(self.model.render(ws, self._noise, seed, first))
            first += len(ws)


class SampleConfig(ProjectedOrNewConfig):
    """The keys of the sample command."""

    count: SampleCount = 64
    """How many images. A larger count keeps the first ones."""
    out: FullPath = Path("samples.png")
    """x.png or x.jpg is a grid, x.npz holds arr_0 as uint8 NHWC, and x is a folder of PNG files."""
    cutoff: Optional[Natural] = None
    """Truncate only the layers below this one; by default all."""


def sample(run: str, config: SampleConfig) -> None:
    """Write new images, or a projected picture."""
    model = config.open(run)
    pictures = Selection(model, config, config.count)
    if config.psi == 1 or config.projection is not None:
        warn_unused(config, ["cutoff"], "without truncation by psi")
    check_samples(config.out, pictures.count, model.architecture.image_shape, names=pictures.names)
    batches = pictures.rendered(pictures.styles(cutoff=config.cutoff))
    save_samples(batches, pictures.count, config.out, names=pictures.names)


class MixConfig(LatentConfig):
    """The keys of the mix command."""

    rows: GridSide = 4
    """Images down the left side, which give the layers below the cutoff: the coarse shape."""
    columns: GridSide = 6
    """Images along the top, which give the other layers: the fine detail and the colour."""
    cutoff: Optional[Natural] = None
    """The first layer that comes from the columns; by default the middle one."""
    out: FullPath = Path("mix.png")
    """The grid, a .png or .jpg file."""


def mix(run: str, config: MixConfig) -> None:
    """Write the mix of each image on the left with each image on top."""
    model = config.open(run)
    count = config.picture_count(config.rows + config.columns)
    columns = count - config.rows
    if columns < 1:
        raise UserError(f"The first {config.rows} seeds are the rows. Add some for the columns.")
    _, height, width = model.architecture.image_shape
    size = ((config.rows + 1) * height, (columns + 1) * width)
    check_picture(config.out, size=size, keys="rows, columns or the number of seeds")

    (styles,) = config.style_batches(model, count, size=count)
    left, top = np.split(styles, [config.rows])
    header = model.render(top, output="uint8")
    cells = [np.zeros_like(header[:1]), header]
    for ws in left:
        row = np.concatenate([[ws], mixed(model, ws, top, config.cutoff)])
        cells.append(model.render(row, output="uint8"))
    save_picture(grid(np.concatenate(cells), columns + 1), config.out)
    say(f"Wrote {config.out}")


def mixed(model: StyleGan, coarse: np.ndarray, fine: np.ndarray, cutoff: int | None) -> np.ndarray:
    """ws with the layers below `cutoff` (by default half) from `coarse`, the rest from `fine`."""
    if cutoff is None:
        cutoff = model.generator.style_layers // 2
    return np.where(model.layers_below(cutoff)[:, None], coarse, fine)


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
