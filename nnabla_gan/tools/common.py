"""The keys and the files that the tools share."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Optional

import numpy as np

from nnabla_core import UserError
from nnabla_core.config.models import EngineConfig, Seed
from nnabla_core.files import check_writable
from nnabla_core.pictures import grid, save_picture, to_pixels
from nnabla_core.progress import say
from nnabla_gan.model import StyleGan, load


class ToolConfig(EngineConfig):
    seed: Seed = 0
    """Decides the latents, and any random noise."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""

    def open(self, run: str) -> StyleGan:
        model = load(run, self.engine, self.device, self.ema)
        say(f"Engine: {model.engine.description}.")
        return model


class LatentConfig(ToolConfig):
    psi: float = 1.0
    """Truncation: below 1 trades variety for quality, and 0 gives the average image."""
    label: Optional[str] = None
    """A class, by name or position. By default each latent picks its own."""

    def styles(self, model: StyleGan, count: int) -> np.ndarray:
        return model.styles(model.latents(count, self.seed), self.psi, self.label)


def check_out(out: Path, suffix: str) -> None:
    if out.suffix.lower() != suffix:
        raise UserError(f"out={out} must end in {suffix}.")
    check_writable(out, is_file=True)


def save_table(images: np.ndarray, columns: int, out: Path) -> None:
    save_picture(grid(to_pixels(images), columns), out)
    say(f"Wrote {out}")


def load_arrays(
    path: Path, shapes: Mapping[str, tuple[int, ...]], made_by: str
) -> list[np.ndarray]:
    """The named arrays of an .npz file, which must have these shapes."""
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
