"""The style-mixing table."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

import numpy as np

from nnabla_core.config.models import Count, FullPath, Natural
from nnabla_gan.model import StyleGan
from nnabla_gan.tools.common import LatentConfig, check_out, save_table


class MixConfig(LatentConfig):
    rows: Count = 4
    """Images down the left side, which give the layers below the cutoff: the coarse shape."""
    columns: Count = 6
    """Images along the top, which give the other layers: the fine detail and the colour."""
    cutoff: Optional[Natural] = None
    """The first layer that comes from the columns; by default the middle one."""
    out: FullPath = Path("mix.png")
    """The table, a PNG file."""


def mixed(model: StyleGan, coarse: np.ndarray, fine: np.ndarray, cutoff: int | None) -> np.ndarray:
    cutoff = model.architecture.style_layers // 2 if cutoff is None else cutoff
    return np.where(model.layers_below(cutoff)[:, None], coarse, fine)


def mix(run: str, config: MixConfig) -> None:
    check_out(config.out, ".png")
    model = config.open(run)
    left, top = np.split(config.styles(model, config.rows + config.columns), [config.rows])
    rows = [np.concatenate([[ws], mixed(model, ws, top, config.cutoff)]) for ws in left]
    images = model.render(np.concatenate([top, *rows]))
    corner = np.full_like(images[:1], -1)
    save_table(np.concatenate([corner, images]), config.columns + 1, config.out)
