"""The sample command: generate images."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from nnabla_core.config import Count, FullPath, Natural
from nnabla_core.io import save_samples, to_pixels
from nnabla_gan.commands.common import ProjectedOrNewConfig
from nnabla_gan.unused_keys import warn_unused


class SampleConfig(ProjectedOrNewConfig):
    """The keys of the sample command."""

    count: Count = 64
    """How many images. A larger count keeps the first ones."""
    out: FullPath = Path("samples.png")
    """x.png is a grid, x.npz holds arr_0 as uint8 NHWC, anything else is a folder of PNG files."""
    cutoff: Optional[Natural] = None
    """Truncate only the layers below this one; by default all."""


def sample(run: str, config: SampleConfig) -> None:
    """Write new images, or a projected picture."""
    model = config.open(run)
    if config.projection is not None:
        warn_unused(config, ["cutoff"], "beside projection")
        ws, noise = config.projected(model)
        save_samples([to_pixels(model.render(ws, noise, config.seed))], 1, config.out)
        return
    if config.psi == 1:
        warn_unused(config, ["cutoff"], "while psi is 1")
    z = config.latents(model, config.count)
    seed = config.noise_seed
    batches = model.batches(z, config.psi, config.label, config.cutoff, config.noise, seed)
    save_samples(map(to_pixels, batches), len(z), config.out)
