"""The sample command: generate images."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from nnabla_core.config import FullPath, Natural, SampleCount
from nnabla_core.io import check_samples, save_samples
from nnabla_gan.commands.common import ProjectedOrNewConfig, Selection
from nnabla_gan.config import warn_unused


class SampleConfig(ProjectedOrNewConfig):
    """The keys of the sample command."""

    count: SampleCount = 64
    """How many images. A larger count keeps the first ones."""
    out: FullPath = Path("samples.png")
    """x.png or x.jpg is a grid, x.npz holds arr_0 as uint8 NHWC, and x is a folder of PNG files."""
    cutoff: Optional[Natural] = None
    """Truncate only the layers below this one; by default all."""


def sample(run: str, config: SampleConfig) -> None:
    """Write new images, or a projected picture."""
    model = config.open(run)
    pictures = Selection(model, config, config.count)
    if config.psi == 1 or config.projection is not None:
        warn_unused(config, ["cutoff"], "without truncation by psi")
    check_samples(config.out, pictures.count, model.architecture.image_shape, names=pictures.names)
    batches = pictures.rendered(pictures.styles(cutoff=config.cutoff))
    save_samples(batches, pictures.count, config.out, names=pictures.names)
