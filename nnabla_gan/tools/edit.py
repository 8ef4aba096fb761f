"""Move along a direction in W: strips to look at, and paired data sets to train on."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Optional

import numpy as np
from pydantic import Field, model_validator

from nnabla_core import UserError
from nnabla_core.config.models import Count, FullPath, Natural
from nnabla_core.pictures import save_samples, to_pixels
from nnabla_gan.model import Noise, NoiseMode, StyleGan
from nnabla_gan.tools.common import LatentConfig, check_out, save_table
from nnabla_gan.tools.direction import load_direction
from nnabla_gan.tools.mix import mixed
from nnabla_gan.tools.project import load_projection

Strengths = Annotated[tuple[float, ...], Field(min_length=1)]


class EditConfig(LatentConfig):
    mode: Literal["strip", "pairs", "morphs"] = "strip"
    """A picture with a row for each image; or folders source, plus and minus; or folders first,
    second and morph. Files of one name belong together and share their noise."""
    direction: Optional[FullPath] = None
    """A file from the direction command. Strips and pairs need it."""
    strengths: Strengths = (-0.5, 0, 0.25, 0.5, 0.75, 1, 1.5)
    """The columns of a strip. 1 is the distance between the two classes' means."""
    strength: float = 1.0
    """How far plus and minus are from the source."""
    cutoff: Optional[Natural] = None
    """Edit only the layers below this. A morph takes those, by default half, from first."""
    projection: Optional[FullPath] = None
    """Edit the picture that `project` saved in this file, instead of new samples."""
    count: Count = 8
    """Rows of the strip, or images in each folder."""
    noise: NoiseMode = "constant"
    """The per-pixel noise of new samples."""
    out: Optional[FullPath] = None
    """A PNG file for a strip, otherwise a folder; by default edit.png, pairs or morphs."""

    @model_validator(mode="after")
    def _check(self) -> EditConfig:
        if self.mode != "morphs" and self.direction is None:
            raise ValueError("Give direction=FILE, a file from the direction command")
        if self.mode == "morphs" and (self.direction or self.projection):
            raise ValueError("mode=morphs takes no direction and no projection")
        return self


def edit(run: str, config: EditConfig) -> None:
    out = config.out or Path("edit.png" if config.mode == "strip" else config.mode)
    if config.mode == "strip":
        check_out(out, ".png")
    elif out.is_dir() and any(out.iterdir()):
        raise UserError(f"out={out} is not empty, and old files would pair up with new ones.")
    model = config.open(run)
    if config.direction is None:
        _save_sets(model, _morphs(model, config), config.noise, config.seed, out)
        return

    move = load_direction(config.direction, model) * model.layers_below(config.cutoff)[:, None]
    ws, noise = _sources(model, config)
    if config.mode == "pairs":
        step = config.strength * move
        sets = {"source": ws, "plus": ws + step, "minus": ws - step}
        _save_sets(model, sets, noise, config.seed, out)
    else:
        columns = [model.render(ws + c * move, noise, config.seed) for c in config.strengths]
        save_table(np.concatenate(np.stack(columns, 1)), len(columns), out)


def _sources(model: StyleGan, config: EditConfig) -> tuple[np.ndarray, Noise]:
    if config.projection is None:
        return config.styles(model, config.count), config.noise
    return load_projection(config.projection, model)


def _morphs(model: StyleGan, config: EditConfig) -> dict[str, np.ndarray]:
    parents = config.styles(model, 2 * config.count)
    first, second = parents[::2], parents[1::2]
    return {"first": first, "second": second, "morph": mixed(model, first, second, config.cutoff)}


def _save_sets(
    model: StyleGan, sets: dict[str, np.ndarray], noise: Noise, seed: int, out: Path
) -> None:
    size = model.batch_size
    for name, ws in sets.items():
        batches = (model.render(ws[i : i + size], noise, seed, i) for i in range(0, len(ws), size))
        save_samples(map(to_pixels, batches), len(ws), out / name)
