"""The `data` section: which images a run trains on, and how they are read."""

from __future__ import annotations

from typing import Annotated, Literal, Optional

from pydantic import Field, model_validator

from nnabla_core.config.base import Config
from nnabla_core.config.types import Count, Free, FullPath

Fit = Literal["crop", "pad", "stretch"]


class DataConfig(Config):
    """Which images a run trains on, and how they are read."""

    path: Free[Optional[FullPath]] = None
    """A folder, zip, .npz, .npy or IDX file; by default the bundled Fashion-MNIST images."""
    size: Annotated[int, Field(ge=1, le=4096)] = 32
    """Images are resized to this many pixels square."""
    channels: Optional[Literal[1, 3, 4]] = None
    """1 is grey, 3 colour, 4 colour with transparency. By default 1 if all is grey, else 3."""
    fit: Fit = "crop"
    """How an image that is not square becomes square."""
    skip_unreadable: Free[bool] = False
    """Leave out files that cannot be decoded, instead of stopping."""
    classes: tuple[str, ...] = ()
    """Use only these classes; by default all."""
    limit: Optional[Count] = None
    """Use only this many images, picked at random but always the same."""
    synthetic: Annotated[int, Field(ge=0, le=4096)] = 0
    """Use this many images of noise instead of any files. For benchmarks."""

    @model_validator(mode="after")
    def _one_source(self) -> DataConfig:
        if self.synthetic and self.path is not None:
            raise ValueError("data.path and data.synthetic are both set. Set data.synthetic=0")
        return self
