"""One image of any format, mode, depth and shape -> uint8 (channels, height, width)."""

from __future__ import annotations

import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin

from nnabla_core.data.config import DataConfig
from nnabla_core.data.depth import Scale, deep_values, is_deep_grey, legacy_eight_bit
from nnabla_core.data.formats.files import ARCHIVE_ERRORS
from nnabla_core.data.source import Content, Item

MAX_PIXELS = 120_000_000
# Pillow's decoders report a broken file in all of these ways.
DECODING_ERRORS = (*ARCHIVE_ERRORS, SyntaxError, struct.error, Image.DecompressionBombError)
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "TGA", "AVIF", "JPEG2000")
_SUFFIXES = re.compile(
    r"\.(png|jpe?g|jpe|jfif|bmp|gif|tiff?|webp|p[pgbn]m|tga|avif|jp2|hei[cf])", re.IGNORECASE
)
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_MAX_PNG_METADATA_BYTES = 256 * 2**20
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Decoded(NamedTuple):
    """An image's pixels, its former upright (width, height), and whether it lost transparency."""

    pixels: np.ndarray
    former_size: tuple[int, int]
    lost_transparency: bool


def decode(content: Content, config: DataConfig, scale: Scale) -> Decoded:
    """The image as the config asks for it, with three channels if it names no number."""
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content if content.dtype == np.uint8 else scale.eight_bit(content))
        return _conformed(image, config, image.size)
    with content() as file, _opened(file, config.legacy_reading) as picture:
        full_size = picture.size
        draft_side = 4 * max(config.height, config.width)
        picture.draft(None, (draft_side, draft_side))  # JPEG decodes small, faster
        if config.legacy_reading:  # a photo whose EXIF failed here was skipped, and must be again
            with suppress(TypeError, AttributeError, struct.error):
                ImageOps.exif_transpose(picture)
        image = _eight_bit(picture, file, config, scale)
        turn = _turn_upright(picture)
        if turn is not None:
            image = image.transpose(turn)
        shorter, longer = sorted(full_size)
        is_wide = image.width > image.height
        return _conformed(image, config, (longer, shorter) if is_wide else (shorter, longer))


def all_deep_values(items: Iterable[Item]) -> Iterator[np.ndarray]:
    """The values of each float or 16-bit image, for choosing their scale."""
    for item in items:
        values = None
        if isinstance(item.content, np.ndarray):
            values = item.content
        else:  # an unreadable file is reported when it is decoded
            with suppress(*DECODING_ERRORS), item.content() as file, _opened(file) as picture:
                values = deep_values(picture, file)
        if values is not None:
            yield values


def has_picture_suffix(name: str) -> bool:
    """Whether a file's name says that it is a picture."""
    return bool(_SUFFIXES.fullmatch(os.path.splitext(name)[1]))


def holds_picture(content: Content) -> bool:
    """Whether a file's first bytes say that it is a picture."""
    assert callable(content)
    with suppress(*DECODING_ERRORS), content() as file, _opened(file) as picture:
        return picture.format != "TGA"  # which has no signature, so that much else passes for it
    return False


def reads_heic() -> bool:
    """Whether the plug-in for HEIC is installed."""
    return find_spec("pillow_heif") is not None


@contextmanager
def _opened(file: IO[bytes], legacy: bool = False) -> Iterator[ImageFile.ImageFile]:
    Image.init()
    limits = (PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
    if not legacy:  # editors write megabytes of history, and Pillow's own limit is one
        PngImagePlugin.MAX_TEXT_CHUNK = _MAX_PNG_METADATA_BYTES
        PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_METADATA_BYTES
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd metadata, and about sizes that we check
            picture = _identified(file, legacy)
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"{picture.width}x{picture.height} is over {MAX_PIXELS:,} pixels")
            yield picture
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY = limits


def _identified(file: IO[bytes], legacy: bool) -> ImageFile.ImageFile:
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    file.seek(4)
    if legacy or file.read(7) not in _HEIF_BRANDS:
        raise ValueError("not an image in a supported format")
    if not reads_heic():
        raise ValueError("HEIC needs the extra 'heic': run pip install '.[heic]' in the checkout")
    from pillow_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)


def _eight_bit(
    picture: ImageFile.ImageFile, file: IO[bytes], config: DataConfig, scale: Scale
) -> Image.Image:
    """Pillow's own conversion would clip deep grey images to white."""
    values = None
    if is_deep_grey(picture) or not config.legacy_reading:
        values = deep_values(picture, file)
    if values is None:
        picture.load()
        return picture
    on_own_scale = config.legacy_reading and config.value_range is None
    image = Image.fromarray(legacy_eight_bit(values) if on_own_scale else scale.eight_bit(values))
    if picture.mode == "RGBA":
        image.putalpha(picture.getchannel("A"))
    elif "transparency" in picture.info:  # one grey or colour stands for clear
        opaque = np.atleast_3d(values != picture.info["transparency"]).any(axis=-1)
        image.putalpha(Image.fromarray(opaque))
    return image


def _turn_upright(picture: Image.Image) -> Image.Transpose | None:
    """ImageOps.exif_transpose would write all tags again, which fails on any odd one."""
    try:
        return _UPRIGHT.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):  # viewers show a photo with broken EXIF as it is stored
        return None


def _conformed(image: Image.Image, config: DataConfig, former_size: tuple[int, int]) -> Decoded:
    channels = config.channels or 3
    lost_transparency = False
    if channels == 4:
        image = image.convert("RGBA")
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        lost_transparency = image.getchannel("A").getextrema() != (255, 255)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if channels < 4:
        image = image.convert("RGB").convert("L" if channels == 1 else "RGB")
    pixels = np.atleast_3d(np.asarray(_fitted(image, config)))
    return Decoded(pixels.transpose(2, 0, 1), former_size, lost_transparency)


def _fitted(image: Image.Image, config: DataConfig) -> Image.Image:
    size = (config.width, config.height)
    lanczos = Image.Resampling.LANCZOS
    if config.fit == "crop":
        return ImageOps.fit(image, size, lanczos)
    if config.fit == "stretch":
        return image.resize(size, lanczos)
    # ImageOps.pad fails on an image so thin that a side rounds to 0.
    width, height = size
    if image.width * height > image.height * width:
        height = max(1, round(image.height * width / image.width))
    else:
        width = max(1, round(image.width * height / image.height))
    canvas = Image.new(image.mode, size)
    corner = ((config.width - width) // 2, (config.height - height) // 2)
    canvas.paste(image.resize((width, height), lanczos), corner)
    return canvas
