"""Generate images."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from nnabla_core.config.models import Count, FullPath, Natural
from nnabla_core.pictures import save_samples, to_pixels
from nnabla_gan.model import NoiseMode
from nnabla_gan.tools.common import LatentConfig
from nnabla_gan.tools.project import load_projection


class SampleConfig(LatentConfig):
    count: Count = 64
    """How many images. A larger count keeps the first ones."""
    out: FullPath = Path("samples.png")
    """x.png is a grid, x.npz holds arr_0 as uint8 NHWC, anything else is a folder of PNG files."""
    cutoff: Optional[Natural] = None
    """Truncate only the layers below this one; by default all."""
    noise: NoiseMode = "constant"
    """The per-pixel noise."""
    projection: Optional[FullPath] = None
    """Render the one image that `project` saved in this file, instead of new ones."""


def sample(run: str, config: SampleConfig) -> None:
    model = config.open(run)
    if config.projection is not None:
        image = model.render(*load_projection(config.projection, model))
        save_samples([to_pixels(image)], 1, config.out)
        return
    z = model.latents(config.count, config.seed)
    batches = model.batches(z, config.psi, config.label, config.cutoff, config.noise, config.seed)
    save_samples(map(to_pixels, batches), config.count, config.out)
