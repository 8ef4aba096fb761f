"""The keys and the files that several commands share."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from nnabla_core import Checkpoint, DataConfig, UserError
from nnabla_core.config import EngineConfig, Seed
from nnabla_core.io import check_output, note_input, say
from nnabla_gan.config import GanConfig
from nnabla_gan.model import StyleGan, load

NO_DATA = "imported weights, and no data"
"""What an imported run records in place of its data's fingerprint."""
_NPY_HEADER_BYTES = 1024


class ToolConfig(EngineConfig):
    """The keys of every command that runs a trained generator."""

    seed: Seed = 0
    """Decides the latents, and any random noise."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""
    precision: Literal["float32", "mixed"] = "float32"
    """Of sampling. mixed is the device's fastest arithmetic that is as exact as bfloat16."""

    def open(self, run: str) -> StyleGan:
        """Load the run's generator, and say which engine has it."""
        model = load(run, self.engine, self.device, self.ema, self.precision)
        say(f"Engine: {model.engine.description}.")
        return model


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
