"""From network outputs to pixels, grids and files."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from nnabla_core.errors import UserError
from nnabla_core.io.files import atomically, save_arrays
from nnabla_core.io.outputs import check_output, check_replaceable
from nnabla_core.io.progress import progress, say
from nnabla_core.io.video import write_mp4

Picture = np.ndarray
"""uint8, (H, W, C) with 1, 3 or 4 channels."""
ImageFormat = Literal["float", "uint8", "pil"]
"""The forms in which a model can return images: see `convert_images`."""
_SHOWN_IMAGES = 100
_SHOWN_WIDTH = 512


class ImageList(list):
    """A list of PIL images of one size. A notebook shows the first hundred as a grid."""

    def grid(self, columns: int | None = None) -> Image.Image:
        """The images side by side, row by row, as one image."""
        return _as_image(grid(np.stack([np.atleast_3d(image) for image in self]), columns))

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
    return pixels if output == "uint8" else ImageList(map(_as_image, pixels))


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
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    cells = np.pad(pixels, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    cells = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return cells.reshape(rows * height, columns * width, channels)


def rendered(figure: Any) -> Picture:
    """The pixels of a Matplotlib figure."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def png_of(picture: Picture) -> bytes:
    """The content of a PNG file of a picture."""
    with io.BytesIO() as file:
        _as_image(picture).save(file, "png")
        return file.getvalue()


def _as_image(picture: Picture) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)


def save_picture(
    picture: np.ndarray, path: Path, frames_per_second: float = 20, protect: bool = True
) -> None:
    """Write (H, W, C) as a PNG, or (frames, H, W, C) as a GIF, or as an MP4 if `path` says so."""
    with atomically(path, protect) as partial:
        if picture.ndim == 3:
            _as_image(picture).save(partial, "png")
        elif path.suffix.lower() == ".mp4":
            write_mp4(on_white(picture), partial, frames_per_second)
        else:
            first, *rest = map(_as_image, picture)
            pause = 1000 / frames_per_second
            # A transparent frame must clear the one before it.
            options = {"duration": pause, "loop": 0, "disposal": 2 if first.mode == "RGBA" else 0}
            first.save(partial, "gif", save_all=True, append_images=rest, **options)


def save_samples(
    batches: Iterable[np.ndarray], count: int, out: Path, columns: int | None = None
) -> None:
    """Write `count` images, which arrive in uint8 (N, H, W, C) batches.

    x.png is a grid, x.npz holds arr_0, and anything else is a folder of PNG files.
    """
    suffix = out.suffix.lower()
    is_file = suffix in (".png", ".npz")
    check_output(out, is_file)
    if not is_file:
        for index in range(count):
            check_replaceable(out / f"{index:06d}.png")
    images = progress((image for batch in batches for image in batch), "Sampling", count)
    if suffix == ".png":
        save_picture(grid(np.stack(list(images)), columns), out)
    elif suffix == ".npz":
        save_arrays({"arr_0": np.stack(list(images))}, out)
    else:
        out.mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(images):
            _as_image(image).save(out / f"{index:06d}.png")
    say(f"Wrote {count} images to {out}")
