"""From network outputs to pixels, grids, picture files and films."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from nnabla_core.errors import UserError
from nnabla_core.io.files import atomically
from nnabla_core.io.outputs import check_output
from nnabla_core.io.video import write_mp4

Picture = np.ndarray
"""uint8, (H, W, C) with 1, 3 or 4 channels."""
ImageFormat = Literal["float", "uint8", "pil"]
"""The forms in which a model can return images: see `convert_images`."""
MAX_PIXELS = 120_000_000
"""The most that one picture may have, whether it is read or written."""
WRITTEN_FORMATS = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".webp": "webp",
    ".bmp": "bmp",
    ".tif": "tiff",
    ".tiff": "tiff",
}
_PICTURE_NAME = re.compile(
    r".+\.(png|jpe?g|jpe|jfif|bmp|gif|tiff?|webp|p[pgbn]m|tga|avif|jp2|hei[cf])", re.I | re.S
)
_MAX_SIDES = {"jpeg": 65_500, "webp": 16_383}
_OPTIONS: dict[str, Any] = {"jpeg": {"quality": 95, "subsampling": 0}, "webp": {"lossless": True}}
_SHOWN_IMAGES = 100
_SHOWN_WIDTH = 512


class ImageList(list):
    """A list of PIL images of one size. A notebook shows the first hundred as a grid."""

    def grid(self, columns: int | None = None) -> Image.Image:
        """The images side by side, row by row, as one image."""
        return as_image(grid(np.stack([np.atleast_3d(image) for image in self]), columns))

    def _repr_png_(self) -> bytes | None:
        if not self:
            return None
        shown = ImageList(self[:_SHOWN_IMAGES]).grid()
        scale = max(_SHOWN_WIDTH // shown.width, 1)
        shown = shown.resize((shown.width * scale, shown.height * scale), Image.Resampling.NEAREST)
        return png_of(np.atleast_3d(np.asarray(shown)))


def on_white(pixels: np.ndarray) -> np.ndarray:
    """uint8 pixels (..., C) without transparency: four channels are laid on white."""
    if pixels.shape[-1] != 4:
        return pixels
    opacity = pixels[..., 3:] / np.float32(255)
    return np.rint(pixels[..., :3] * opacity + 255 * (1 - opacity)).astype(np.uint8)


def convert_images(images: np.ndarray, output: ImageFormat) -> Any:
    """A network's (N, C, H, W) in [-1, 1]: as it is, as uint8 (N, H, W, C), or as an ImageList."""
    if output == "float":
        return images
    if output not in ("uint8", "pil"):
        raise UserError(f"There is no output '{output}'. Choose float, uint8 or pil.")
    if images.ndim != 4:
        raise UserError(f"output='{output}' is for images, and these have shape {images.shape}.")
    pixels = to_pixels(images)
    return pixels if output == "uint8" else ImageList(map(as_image, pixels))


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """Scale uint8 pixels to float32 in [-1, 1]."""
    return pixels.astype(np.float32) / np.float32(127.5) - 1


def to_pixels(images: np.ndarray) -> np.ndarray:
    """Round images (..., C, H, W) in [-1, 1] to uint8 pixels (..., H, W, C)."""
    scaled = np.rint(np.nan_to_num(np.asarray(images, np.float32)).clip(-1, 1) * 127.5 + 127.5)
    return np.moveaxis(scaled.astype(np.uint8), -3, -1)


def grid(pixels: np.ndarray, columns: int | None = None) -> Picture:
    """One picture of the images (N, H, W, C) side by side, row by row."""
    count, height, width, channels = pixels.shape
    rows, columns = _grid_cells(count, columns)
    cells = np.pad(pixels, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    cells = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return cells.reshape(rows * height, columns * width, channels)


def grid_size(count: int, size: tuple[int, ...], columns: int | None = None) -> tuple[int, int]:
    """(height, width) of the `grid` of `count` images of `size` (height, width)."""
    rows, columns = _grid_cells(count, columns)
    return rows * size[0], columns * size[1]


def _grid_cells(count: int, columns: int | None) -> tuple[int, int]:
    columns = columns or math.ceil(math.sqrt(count))
    return math.ceil(count / columns), columns


def rendered(figure: Any) -> Picture:
    """The pixels of a Matplotlib figure."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def png_of(picture: Picture) -> bytes:
    """The content of a PNG file of a picture."""
    with io.BytesIO() as file:
        as_image(picture).save(file, "png")
        return file.getvalue()


def as_image(picture: Picture) -> Image.Image:
    """A picture as a PIL image."""
    return Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)


def has_picture_suffix(name: str) -> bool:
    """Whether a file's name says that it is a picture."""
    return bool(_PICTURE_NAME.fullmatch(name))


def check_picture(
    path: Path, key: str = "out", size: tuple[int, ...] = (1, 1), keys: str = "count"
) -> None:
    """Refuse a picture before the work: another suffix, too large, or a file to keep.

    It has `size` (height, width), which the user sets through `keys`.
    """
    kind = WRITTEN_FORMATS.get(path.suffix.lower())
    if kind is None:
        raise UserError(f"{key}={path} must end in .png or .jpg.")
    picture = f"{key}={path} would be {size[1]:,}x{size[0]:,} pixels"
    if math.prod(size) > MAX_PIXELS:
        raise UserError(f"{picture}, and a picture's limit is {MAX_PIXELS:,}. Lower {keys}.")
    if max(size) > _MAX_SIDES.get(kind, math.inf):
        raise UserError(f"{picture}, and that format ends at {_MAX_SIDES[kind]:,}. Write a .png.")
    check_output(path, key=key)


def save_picture(
    picture: np.ndarray, path: Path, frames_per_second: float = 20, protect: bool = True
) -> None:
    """Write (H, W, C) in the format that `path` names, or (frames, H, W, C) as a film."""
    if picture.ndim == 4:
        save_video(picture, path, frames_per_second, protect)
        return
    kind = WRITTEN_FORMATS.get(path.suffix.lower(), "png")
    image = as_image(on_white(picture) if kind in ("jpeg", "bmp") else picture)
    with atomically(path, protect) as partial:
        image.save(partial, kind, **_OPTIONS.get(kind, {}))


def save_video(
    frames: Iterable[Picture], path: Path, frames_per_second: float = 20, protect: bool = True
) -> None:
    """Write frames as a looping GIF or, in constant memory, as an MP4 if `path` says so."""
    rest = iter(frames)
    first = next(rest)
    with atomically(path, protect) as partial:
        if path.suffix.lower() == ".mp4":
            opaque = map(on_white, chain([first], rest))
            write_mp4(opaque, on_white(first).shape, partial, frames_per_second)
        else:
            as_image(first).save(
                partial,
                "gif",
                save_all=True,
                append_images=map(as_image, rest),
                duration=1000 / frames_per_second,
                loop=0,
                disposal=2 if first.shape[-1] == 4 else 0,  # a clear frame must erase the last
            )
