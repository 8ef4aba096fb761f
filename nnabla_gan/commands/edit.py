"""The edit command: move along a direction in W, for strips to look at or paired data sets."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Optional

import numpy as np
from pydantic import Field

from nnabla_core import UserError
from nnabla_core.config import FullPath, Natural, SampleCount
from nnabla_core.data import has_picture_suffix
from nnabla_core.io import (
    check_output,
    check_picture,
    grid,
    save_picture,
    save_samples,
    say,
)
from nnabla_gan.commands.common import load_arrays
from nnabla_gan.commands.sampling import ProjectedOrNewConfig, Selection, mixed
from nnabla_gan.config import warn_unused

Strengths = Annotated[tuple[float, ...], Field(min_length=1, max_length=1000)]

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
    """Edit only the layers below this. A morph takes them from first; by default half."""
    count: SampleCount = 8
    """Rows of the strip, or images in each folder."""
    out: Optional[FullPath] = None
    """A picture for a strip, otherwise a folder; by default edit.png, pairs or morphs."""


def edit(run: str, config: EditConfig) -> None:
    """Write a strip of edits, a paired data set, or morphs."""
    if config.mode != "morphs" and config.direction is None:
        raise UserError("Give direction=FILE, a file from the direction command.")
    if config.mode == "morphs" and (config.direction or config.projection):
        raise UserError("mode=morphs takes no direction and no projection.")
    warn_unused(config, _UNUSED_KEYS[config.mode], f"with mode={config.mode}")
    model = config.open(run)
    model.layers_below(config.cutoff)  # refuses a bad cutoff before any folder is written
    if config.direction is None:
        _save_morphs(Selection(model, config, 2 * config.count), config)
        return

    (direction,) = load_arrays(config.direction, {"direction": model.ws_shape[1:]}, "direction")
    move = np.where(model.layers_below(config.cutoff)[:, None], direction, 0)
    pictures = Selection(model, config, config.count)

    def moved(strength: float) -> Iterator[np.ndarray]:
        return pictures.rendered(ws + strength * move for ws in pictures.styles())

    if config.mode == "pairs":
        strength = config.strength
        sets = {"source": moved(0), "plus": moved(strength), "minus": moved(-strength)}
        _save_sets(sets, pictures.count, pictures.names, config)
        return

    out = config.out or Path("edit.png")
    _, height, width = model.architecture.image_shape
    size = (pictures.count * height, len(config.strengths) * width)
    check_picture(out, size=size, keys="count or the number of strengths")
    columns = [np.concatenate(list(moved(strength))) for strength in config.strengths]
    save_picture(grid(np.concatenate(np.stack(columns, 1)), len(columns)), out)
    say(f"Wrote {out}")


def _save_morphs(parents: Selection, config: EditConfig) -> None:
    """Write each pair of consecutive pictures, and their style mix."""
    if parents.count % 2:
        raise UserError("mode=morphs takes seeds in pairs. Give an even number.")
    model = parents.model
    size = 2 * model.batch_size
    styles = {
        "first": (ws[::2] for ws in parents.styles(size)),
        "second": (ws[1::2] for ws in parents.styles(size)),
        "morph": (mixed(model, ws[::2], ws[1::2], config.cutoff) for ws in parents.styles(size)),
    }
    names = None
    if parents.names is not None:
        names = [f"{a}-{b}" for a, b in zip(parents.names[::2], parents.names[1::2])]
    sets = {name: parents.rendered(batches) for name, batches in styles.items()}
    _save_sets(sets, parents.count // 2, names, config)


def _save_sets(
    sets: dict[str, Iterator[np.ndarray]], count: int, names: list[str] | None, config: EditConfig
) -> None:
    """Write each set's batches to a sub-folder of its name."""
    out = config.out or Path(config.mode)
    if out.is_dir() and any(out.iterdir()):
        raise UserError(f"out={out} is not empty, and old files would pair up with new ones.")
    if has_picture_suffix(out.name) or out.suffix.lower() == ".npz":
        raise UserError(f"mode={config.mode} writes folders, but out={out} names a file.")
    check_output(out, is_file=False)
    for name, batches in sets.items():
        save_samples(batches, count, out / name, names=names)
