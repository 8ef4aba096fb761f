"""The keys and the files that several commands share."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Optional

import numpy as np
from pydantic import model_validator

from nnabla_core import UserError
from nnabla_core.config import EngineConfig, FullPath, Seed, Seeds
from nnabla_core.io import check_output, grid, note_input, save_picture, say, to_pixels
from nnabla_gan.model import Noise, NoiseMode, NoiseSeed, StyleGan, load
from nnabla_gan.unused_keys import warn_unused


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
    """A class, by name or position. By default each latent picks its own."""
    seeds: Optional[Seeds] = None
    """Single pictures, such as 1,5,10-20, in place of seed. Each is the first of its seed."""

    @model_validator(mode="after")
    def _check_seeds(self) -> LatentConfig:
        if self.seeds is not None and self.was_given("seed"):
            raise ValueError("seed and seeds both choose the pictures. Give one")
        return self

    @property
    def noise_seed(self) -> NoiseSeed:
        """What decides any random noise."""
        return self.seeds or self.seed

    def latents(self, model: StyleGan, count: int) -> np.ndarray:
        """The z of each of `seeds`, or without those, of `count` images."""
        if self.seeds is None:
            return model.latents(count, self.seed)
        warn_unused(self, ["count", "columns", "stops"], "beside seeds")
        return model.latents_of(self.seeds)

    def styles(self, model: StyleGan, count: int) -> np.ndarray:
        """The ws of those `latents`."""
        return model.styles(self.latents(model, count), self.psi, self.label)


class ProjectedOrNewConfig(LatentConfig):
    """The keys of the commands that work on new samples or on a projected picture."""

    noise: NoiseMode = "constant"
    """The per-pixel noise. A projection keeps its own, unless this is given."""
    projection: Optional[FullPath] = None
    """Use the one picture that `project` saved in this file, instead of new samples."""

    def projected(self, model: StyleGan) -> tuple[np.ndarray, Noise]:
        """The ws and the noise of the picture in `projection`."""
        assert self.projection is not None
        if self.seeds is not None:
            raise UserError("projection and seeds both choose the pictures. Give one.")
        warn_unused(self, ["count", "psi", "label"], "beside projection")
        if self.noise != "random":
            warn_unused(self, ["seed"], "beside projection, unless noise=random")
        ws, *own_noise = load_arrays(self.projection, projection_shapes(model), "project")
        return ws, self.noise if self.was_given("noise") else own_noise


def projection_shapes(model: StyleGan) -> dict[str, tuple[int, ...]]:
    """The arrays of a projection's file: ws, then the noise maps."""
    noise = {f"noise{i}": (1, 1, *shape) for i, shape in enumerate(model.generator.noise_shapes)}
    return {"ws": (1, *model.ws_shape), **noise}


def check_out(out: Path, suffix: str) -> None:
    """Refuse an output file with another suffix, or that may not be written."""
    if out.suffix.lower() != suffix:
        raise UserError(f"out={out} must end in {suffix}.")
    check_output(out)


def save_grid(images: np.ndarray, columns: int, out: Path) -> None:
    """Write images (N, C, H, W) side by side, as a PNG file."""
    save_picture(grid(to_pixels(images), columns), out)
    say(f"Wrote {out}")


def load_arrays(
    path: Path, shapes: Mapping[str, tuple[int, ...]], made_by: str
) -> list[np.ndarray]:
    """The named arrays of an .npz file, which must have these shapes."""
    note_input(path)
    remedy = f"Make it with the {made_by} command, from this model."
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = [np.lib.format.read_array(archive.open(f"{name}.npy")) for name in shapes]
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path} ({error}). {remedy}") from error
    for (name, shape), array in zip(shapes.items(), arrays):
        if array.shape != shape:
            raise UserError(f"'{name}' in {path} has shape {array.shape}, not {shape}. {remedy}")
    return arrays
