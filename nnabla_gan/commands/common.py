"""The keys and the files that several commands share."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Optional

import numpy as np
from pydantic import Field, model_validator

from nnabla_core import Checkpoint, DataConfig, UserError
from nnabla_core.config import EngineConfig, FullPath, Seed, Seeds
from nnabla_core.io import check_output, note_input, say, seed_names, to_pixels
from nnabla_gan.config import GanConfig, warn_unused
from nnabla_gan.model import Noise, NoiseMode, StyleGan, load

NO_DATA = "imported weights, and no data"
"""What an imported run records in place of its data's fingerprint."""
_NPY_HEADER_BYTES = 1024

GridSide = Annotated[int, Field(ge=1, le=1000)]
"""A number of pictures that stand side by side."""


class ToolConfig(EngineConfig):
    """The keys of every command that runs a trained generator."""

    seed: Seed = 0
    """Decides the latents, and any random noise."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""

    def open(self, run: str) -> StyleGan:
        """Load the run's generator, and say which engine has it."""
        model = load(run, self.engine, self.device, self.ema)
        say(f"Engine: {model.engine.description}.")
        return model


class LatentConfig(ToolConfig):
    """The keys of the commands that draw new latents."""

    psi: float = 1.0
    """Truncation: below 1 trades variety for quality, and 0 gives the average image."""
    label: Optional[str] = None
    """The name of a class. By default each latent picks its own."""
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
        return (model.styles(z, self.psi, self.label, cutoff) for z in latents)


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
        warn_unused(config, ["count", "psi", "label"], "beside projection")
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


def training_data(checkpoint: Checkpoint, replacement: Path | None) -> DataConfig:
    """A run's data section. An imported run has no images, so data.path must replace them."""
    if checkpoint.facts["data.path"] == NO_DATA and replacement is None:
        raise UserError("This model was imported, so it has no training images. Give data.path.")
    return checkpoint.settings(GanConfig).data


def perceptual_size(model: StyleGan) -> int:
    """The size at which a perceptual network sees this model's images."""
    return min(max(*model.architecture.image_shape[1:], 64), 256)


def projection_shapes(model: StyleGan) -> dict[str, tuple[int, ...]]:
    """The arrays of a projection's file: ws, then the noise maps."""
    noise = {f"noise{i}": (1, 1, *shape) for i, shape in enumerate(model.generator.noise_shapes)}
    return {"ws": (1, *model.ws_shape), **noise}


def check_npz(out: Path) -> None:
    """Refuse an output that is no .npz file, or that may not be written."""
    if out.suffix.lower() != ".npz":
        raise UserError(f"out={out} must end in .npz.")
    check_output(out)


def load_arrays(
    path: Path, shapes: Mapping[str, tuple[int, ...]], made_by: str
) -> list[np.ndarray]:
    """The named arrays of an .npz file, which must hold finite numbers in these shapes."""
    note_input(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return [_read_array(archive, name, shape) for name, shape in shapes.items()]
    except (OSError, ValueError, KeyError, MemoryError, zipfile.BadZipFile) as error:
        remedy = f"Make it with the {made_by} command, from this model."
        raise UserError(f"Cannot read {path} ({error}). {remedy}") from error


def _read_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> np.ndarray:
    member = archive.getinfo(f"{name}.npy")
    if member.file_size > 8 * math.prod(shape) + _NPY_HEADER_BYTES:  # before it is unpacked
        raise ValueError(f"'{name}' is too large for the shape {shape}")
    array = np.lib.format.read_array(archive.open(member), allow_pickle=False)
    if array.shape != shape:
        raise ValueError(f"'{name}' has shape {array.shape}, not {shape}")
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"'{name}' must hold finite numbers")
    return array
