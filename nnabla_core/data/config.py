"""The `data` section: which images a run trains on, and how they are read."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Optional, Union

from pydantic import BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from nnabla_core.config import Config, Count, Free, FullPath
from nnabla_core.data.in_memory import stored_if_images

_MAX_SIDE = 4096
_Side = Annotated[int, Field(ge=1, le=_MAX_SIDE)]


def _checked_size(value: Any, validate: Any) -> Any:
    """One message in place of one for each form, and one spelling of a square."""
    try:
        size = validate(value)
    except ValidationError:
        raise ValueError(f"give one number from 1 to {_MAX_SIDE}, or [height, width]") from None
    is_square_pair = isinstance(size, tuple) and size[0] == size[1]
    return size[0] if is_square_pair else size


Size = Annotated[Union[_Side, tuple[_Side, _Side]], WrapValidator(_checked_size)]
"""The side of a square image, or (height, width) if they differ."""
ClassName = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
"""The name of a class, which may be given as a number."""
Fit = Literal["crop", "pad", "stretch"]
"""How an image of another shape gets the wanted one."""
DataPath = Annotated[FullPath, BeforeValidator(stored_if_images)]
"""The path of images. Images given in its place are stored in the cache, and it names them."""


class DataConfig(Config):
    """Which images a run trains on, and how they are read."""

    # The keys that are Free here are checked on a resume through the images' fingerprint.
    path: Free[Optional[DataPath]] = None
    """A folder, an archive or a data file; by default the bundled Fashion-MNIST images."""
    size: Size = 32
    """Images are resized to this many pixels square, or to [height, width]."""
    channels: Optional[Literal[1, 3, 4]] = None
    """1 is grey, 3 colour, 4 colour with transparency. By default 1 if all is grey, else 3."""
    fit: Fit = "crop"
    """How an image of another shape gets that of data.size."""
    resample: Literal["lanczos", "nearest"] = "lanczos"
    """How images are resized. nearest makes no new colours, for masks and pixel art."""
    half: Optional[Literal["left", "right"]] = None
    """Use only this half of each picture, as in pix2pix's side-by-side files."""
    skip_unreadable: Free[bool] = False
    """Leave out files that cannot be decoded, instead of stopping."""
    classes: tuple[ClassName, ...] = ()
    """Use only these classes; by default all."""
    limit: Optional[Count] = None
    """Use only this many images, picked at random but always the same."""
    synthetic: Annotated[int, Field(ge=0, le=4096)] = 0
    """Use this many images of noise instead of any files. For benchmarks."""
    split: Optional[str] = None
    """The split to use: train (the default), validation, test, CONFIG/SPLIT or all."""
    labels: Optional[str] = None
    """The column of classes, `folders` or `none`. By default a usual column or folders."""
    image_column: Optional[str] = None
    """The images' column in a table or ending in a WebDataset; `masks` for those, or `all`."""
    value_range: Optional[tuple[float, float]] = None
    """[black, white] of float and 16-bit images. By default the smallest usual range that fits."""

    @model_validator(mode="after")
    def _check(self) -> DataConfig:
        if self.synthetic and self.path is not None:
            raise ValueError("data.path and data.synthetic are both set. Set data.synthetic=0")
        if self.value_range is not None and self.value_range[0] >= self.value_range[1]:
            raise ValueError("data.value_range must rise from black to white, as in [0, 4095]")
        return self

    @property
    def height(self) -> int:
        """The images' height in pixels."""
        return self.size if isinstance(self.size, int) else self.size[0]

    @property
    def width(self) -> int:
        """The images' width in pixels."""
        return self.size if isinstance(self.size, int) else self.size[1]

    @property
    def size_text(self) -> str:
        """The size, for a message."""
        if self.height == self.width:
            return f"{self.size} px"
        return f"{self.height} px high by {self.width} wide"

    def for_path(self, path: Path | str) -> DataConfig:
        """These settings for other files, without the keys that describe the present ones."""
        if self.path is not None and self.path == Path(path).expanduser().resolve():
            return self
        reset = dict.fromkeys(("split", "labels", "image_column", "value_range"))
        return self.changed({**reset, "path": path, "synthetic": 0})
