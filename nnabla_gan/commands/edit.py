"""The edit command: move along a direction in W, for strips to look at or paired data sets."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Optional

import numpy as np
from pydantic import Field

from nnabla_core import UserError
from nnabla_core.config import Count, FullPath, Natural
from nnabla_core.io import check_output, save_samples, to_pixels
from nnabla_gan.commands.common import ProjectedOrNewConfig, check_out, load_arrays, save_grid
from nnabla_gan.commands.mix import mixed
from nnabla_gan.model import Noise, NoiseSeed, StyleGan
from nnabla_gan.unused_keys import warn_unused

Strengths = Annotated[tuple[float, ...], Field(min_length=1)]

_UNUSED_KEYS = {"strip": ["strength"], "pairs": ["strengths"], "morphs": ["strength", "strengths"]}


class EditConfig(ProjectedOrNewConfig):
    """The keys of the edit command."""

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
    count: Count = 8
    """Rows of the strip, or images in each folder."""
    out: Optional[FullPath] = None
    """A PNG file for a strip, otherwise a folder; by default edit.png, pairs or morphs."""


def edit(run: str, config: EditConfig) -> None:
    """Write a strip of edits, a paired data set, or morphs."""
    if config.mode != "morphs" and config.direction is None:
        raise UserError("Give direction=FILE, a file from the direction command.")
    if config.mode == "morphs" and (config.direction or config.projection):
        raise UserError("mode=morphs takes no direction and no projection.")
    warn_unused(config, _UNUSED_KEYS[config.mode], f"with mode={config.mode}")
    model = config.open(run)
    out = _checked_out(config)
    if config.direction is None:
        _save_sets(model, _morphs(model, config), config.noise, config.noise_seed, out)
        return

    (direction,) = load_arrays(config.direction, {"direction": model.ws_shape[1:]}, "direction")
    move = np.where(model.layers_below(config.cutoff)[:, None], direction, 0)
    ws, noise = _sources(model, config)
    seed = config.noise_seed
    if config.mode == "pairs":
        step = config.strength * move
        sets = {"source": ws, "plus": ws + step, "minus": ws - step}
        _save_sets(model, sets, noise, seed, out)
    else:
        columns = [model.render(ws + c * move, noise, seed) for c in config.strengths]
        save_grid(np.concatenate(np.stack(columns, 1)), len(columns), out)


def _checked_out(config: EditConfig) -> Path:
    if config.mode == "strip":
        out = config.out or Path("edit.png")
        check_out(out, ".png")
        return out
    out = config.out or Path(config.mode)
    if out.is_dir() and any(out.iterdir()):
        raise UserError(f"out={out} is not empty, and old files would pair up with new ones.")
    check_output(out, is_file=False)
    return out


def _sources(model: StyleGan, config: EditConfig) -> tuple[np.ndarray, Noise]:
    if config.projection is None:
        return config.styles(model, config.count), config.noise
    return config.projected(model)


def _morphs(model: StyleGan, config: EditConfig) -> dict[str, np.ndarray]:
    parents = config.styles(model, 2 * config.count)
    if len(parents) % 2:
        raise UserError("mode=morphs takes seeds in pairs. Give an even number.")
    first = parents[::2]
    second = parents[1::2]
    return {"first": first, "second": second, "morph": mixed(model, first, second, config.cutoff)}


def _save_sets(
    model: StyleGan, sets: dict[str, np.ndarray], noise: Noise, seed: NoiseSeed, out: Path
) -> None:
    size = model.batch_size
    for name, ws in sets.items():
        batches = (model.render(ws[i : i + size], noise, seed, i) for i in range(0, len(ws), size))
        save_samples(map(to_pixels, batches), len(ws), out / name)
