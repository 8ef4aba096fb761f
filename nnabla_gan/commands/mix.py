"""The mix command: a grid of style mixes."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

import numpy as np

from nnabla_core import UserError
from nnabla_core.config import Count, FullPath, Natural
from nnabla_gan.commands.common import LatentConfig, check_out, save_grid
from nnabla_gan.model import StyleGan


class MixConfig(LatentConfig):
    """The keys of the mix command."""

    rows: Count = 4
    """Images down the left side, which give the layers below the cutoff: the coarse shape."""
    columns: Count = 6
    """Images along the top, which give the other layers: the fine detail and the colour."""
    cutoff: Optional[Natural] = None
    """The first layer that comes from the columns; by default the middle one."""
    out: FullPath = Path("mix.png")
    """The grid, a PNG file."""


def mix(run: str, config: MixConfig) -> None:
    """Write the mix of each image on the left with each image on top."""
    model = config.open(run)
    check_out(config.out, ".png")
    left, top = np.split(config.styles(model, config.rows + config.columns), [config.rows])
    if not len(top):
        raise UserError(f"The first {config.rows} seeds are the rows. Add some for the columns.")
    rows = [np.concatenate([[ws], mixed(model, ws, top, config.cutoff)]) for ws in left]
    images = model.render(np.concatenate([top, *rows]))
    corner = np.full_like(images[:1], -1)
    save_grid(np.concatenate([corner, images]), len(top) + 1, config.out)


def mixed(model: StyleGan, coarse: np.ndarray, fine: np.ndarray, cutoff: int | None) -> np.ndarray:
    """ws with the layers below `cutoff` (by default half) from `coarse`, the rest from `fine`."""
    if cutoff is None:
        cutoff = model.generator.style_layers // 2
    return np.where(model.layers_below(cutoff)[:, None], coarse, fine)
