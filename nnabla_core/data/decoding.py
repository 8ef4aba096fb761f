"""One picture of any mode, depth and shape -> uint8 (channels, size, size)."""

from __future__ import annotations

import re
import warnings
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 120_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "TGA", "AVIF", "JPEG2000")
# HEIC is listed so that such photos are reported as unreadable, not passed over as strays.
SUFFIXES = re.compile(
    r"png|jpe?g|jpe|jfif|bmp|gif|tiff?|webp|p[pgbn]m|tga|avif|jp2|hei[cf]", re.IGNORECASE
)
# Pillow's decoders report a broken file in all of these ways.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


class Target(NamedTuple):
    size: int
    channels: int
    fit: str


def decode(file: IO[bytes], target: Target) -> np.ndarray:
    Image.init()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about odd metadata, and about sizes that we check
        try:
            image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
        except Image.UnidentifiedImageError:
            raise ValueError("not an image in a supported format") from None
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}x{image.height} is over {MAX_PIXELS:,} pixels")
            image.draft(None, (4 * target.size, 4 * target.size))  # JPEG decodes small, faster
            return conform(ImageOps.exif_transpose(image), target)


def conform(image: Image.Image, target: Target) -> np.ndarray:
    image = _eight_bit(image)
    if target.channels == 4:
        image = image.convert("RGBA")
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if target.channels < 4:
        image = image.convert("RGB").convert("L" if target.channels == 1 else "RGB")
    pixels = np.asarray(_squared(image, target))
    return pixels.reshape(target.size, target.size, target.channels).transpose(2, 0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion of deep grey images clips them to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"values run from {values.min()} to {values.max()}, outside 0 to {top}")
    grey = Image.fromarray(np.rint(values * np.float32(255 / top)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _squared(image: Image.Image, target: Target) -> Image.Image:
    square, lanczos = (target.size, target.size), Image.Resampling.LANCZOS
    if target.fit == "crop":
        return ImageOps.fit(image, square, lanczos)
    if target.fit == "stretch":
        return image.resize(square, lanczos)
    width, height = (max(1, round(side * target.size / max(image.size))) for side in image.size)
    canvas = Image.new(image.mode, square)
    corner = ((target.size - width) // 2, (target.size - height) // 2)
    canvas.paste(image.resize((width, height), lanczos), corner)
    return canvas
