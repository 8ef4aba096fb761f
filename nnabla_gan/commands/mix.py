"""The mix command: a grid of style mixes."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

import numpy as np

from nnabla_core import UserError
from nnabla_core.config import FullPath, Natural
from nnabla_core.io import check_picture, grid, save_picture, say
from nnabla_gan.commands.common import GridSide, LatentConfig
from nnabla_gan.model import StyleGan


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
