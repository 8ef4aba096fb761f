"""The project command: find the latent and the noise that make a given picture."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import numpy as np

from nnabla_core import UserError
from nnabla_core.config import FullPath
from nnabla_core.data import read_picture
from nnabla_core.io import check_output, note_input, save_arrays, say, to_pixels, to_unit_range
from nnabla_gan.commands.common import ToolConfig, check_out, projection_shapes, save_grid
from nnabla_gan.tools.projection import ProjectionConfig, optimise, psnr
from nnabla_gan.unused_keys import warn_unused


class ProjectConfig(ProjectionConfig, ToolConfig):
    """The keys of the project command."""

    image: FullPath
    """The picture, in any format, size and colour mode."""
    fit: Literal["crop", "pad", "stretch"] = "crop"
    """How a picture of another shape gets the model's."""
    out: FullPath = Path("projection.npz")
    """Holds ws and the noise maps. The rendered picture goes beside it, as a PNG."""


def project(run: str, config: ProjectConfig) -> None:
    """Write a picture's projection, and what the generator renders from it."""
    picture = config.out.with_suffix(".png")
    if picture.resolve() == config.image.resolve():
        raise UserError(f"The result would overwrite {config.image}. Choose another out.")
    if not config.perceptual_weight:
        warn_unused(config, ["perceptual", "perceptual_size"], "while perceptual_weight is 0")
    model = config.open(run)
    note_input(config.image)
    check_out(config.out, ".npz")
    check_output(picture)
    architecture = model.architecture
    target = read_picture(config.image, architecture.size, architecture.channels, config.fit)

    found = optimise(model, to_unit_range(target)[None], config, config.seed)
    save_arrays(dict(zip(projection_shapes(model), [found.ws, *found.noise])), config.out)
    image = model.render(*found)
    save_grid(image, 1, picture)
    say(f"Wrote {config.out}. PSNR: {psnr(to_pixels(image[0]), np.moveaxis(target, 0, -1)):.1f} dB")
