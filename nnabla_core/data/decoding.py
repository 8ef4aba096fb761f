"""One image of any format, mode, depth and shape -> uint8 (channels, height, width)."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin

from nnabla_core.data import tiff
from nnabla_core.data.config import DataConfig
from nnabla_core.data.formats.files import ARCHIVE_ERRORS
from nnabla_core.data.listing import Content, Item, Opener
from nnabla_core.data.values import Scale, Values, in_srgb, stated_white
from nnabla_core.io.pictures import MAX_PIXELS

# Pillow's decoders report a broken file in all of these ways.
DECODING_ERRORS = (*ARCHIVE_ERRORS, SyntaxError, struct.error, Image.DecompressionBombError)
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "TGA", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_MAX_PNG_METADATA_BYTES = 256 * 2**20
_PNG_BITS_AT = 24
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
    """An image's pixels, its upright (width, height) as stored, and what the pixels lack."""

    pixels: np.ndarray
    stored_size: tuple[int, int]
    lost_transparency: bool
    lost_band: bool


def decode(content: Content, config: DataConfig, scale: Scale) -> Decoded:
    """The image as the config asks for it, with three channels if it names no number."""
    with _stored(content) as stored:
        if isinstance(stored, Values):
            image = stored.shown(scale)
            return conformed(image, config, image.size, stored.orientation)
        full_size = stored.size
        draft(stored, config)
        stored.load()
        image = in_srgb(stored, stored.info.get("icc_profile"))
        return conformed(image, config, full_size, orientation_of(stored))


def all_values(items: Iterable[Item]) -> Iterator[Values]:
    """The values of each image that may be float or 16-bit, for choosing their scale."""
    for item in items:
        # An unreadable file is reported when it is decoded.
        with suppress(*DECODING_ERRORS), _stored(item.content) as stored:
            if isinstance(stored, Values):
                yield stored


def holds_picture(open_file: Opener) -> bool:
    """Whether a file's first bytes say that it is a picture."""
    with suppress(*DECODING_ERRORS), open_file() as file:
        if file.read(4) in tiff.SIGNATURES:
            return True
        with opened_by_pillow(file) as picture:
            return picture.format != "TGA"  # which has no signature, so much else passes for it
    return False


def reads_heic() -> bool:
    """Whether the plug-in for HEIC is installed."""
    return find_spec("pillow_heif") is not None


@contextmanager
def _stored(content: Content) -> Iterator[Values | ImageFile.ImageFile]:
    """An ordinary 8-bit file as Pillow opens it, and anything else as its values."""
    if isinstance(content, np.ndarray):
        bands = np.atleast_3d(content)
        yield Values(bands, ("L", "LA", "RGB", "RGBA")[bands.shape[2] - 1])
    elif isinstance(content, tiff.TiffPage):
        yield content.values()
    else:
        with content() as file:
            is_tiff = file.read(4) in tiff.SIGNATURES
            file.seek(0)
            if is_tiff:
                with tiff.tiff_pages(file) as pages:
                    yield pages[0].values()
            else:
                with opened_by_pillow(file) as picture:
                    yield _exact_values(picture, file) or picture


@contextmanager
def opened_by_pillow(file: IO[bytes]) -> Iterator[ImageFile.ImageFile]:
    """A picture whose header has been read, and whose size is within the limit."""
    Image.init()
    limits = (PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
    # Editors write megabytes of history, and Pillow's own limit is one.
    PngImagePlugin.MAX_TEXT_CHUNK = _MAX_PNG_METADATA_BYTES
    PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_METADATA_BYTES
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd metadata, and about sizes that we check
            picture = _identified(file)
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"{picture.width}x{picture.height} is over {MAX_PIXELS:,} pixels")
            yield picture
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY = limits


def _identified(file: IO[bytes]) -> ImageFile.ImageFile:
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    file.seek(4)
    if file.read(7) not in _HEIF_BRANDS:
        raise ValueError("not an image in a supported format")
    if not reads_heic():
        raise ValueError("HEIC needs the extra 'heic': run pip install '.[heic]' in the checkout")
    from pillow_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)


def _exact_values(picture: ImageFile.ImageFile, file: IO[bytes]) -> Values | None:
    """The values of a picture that Pillow would convert wrongly; None for any other.

    It clips deep grey to white, halves 16-bit colour, and misses the clear level of a 4-bit grey.
    """
    bits = 8
    if picture.format == "PNG":
        file.seek(_PNG_BITS_AT)
        bits = file.read(1)[0]
    alpha = None
    if bits == 16 or (bits < 8 and picture.mode != "P" and picture.has_transparency_data):
        from imagecodecs import png_decode  # slow to import

        file.seek(0)
        bands = np.atleast_3d(png_decode(file.read()))
        if bands.shape[2] in (2, 4):
            alpha = bands[..., -1] / np.float32(np.iinfo(bands.dtype).max)
            bands = bands[..., :-1]
    elif picture.mode.startswith(("I", "F")):
        bands = np.atleast_3d(np.asarray(picture))
    else:
        return None
    profile = picture.info.get("icc_profile")
    mode = "L" if bands.shape[2] == 1 else "RGB"
    white = stated_white(bands.dtype, profile)
    return Values(bands, mode, alpha, white, profile=profile, orientation=orientation_of(picture))


def draft(picture: ImageFile.ImageFile, config: DataConfig) -> None:
    """Let a large JPEG decode at a fraction of its size, which is faster."""
    side = 4 * max(config.height, config.width)
    picture.draft(None, (side, side))


def orientation_of(picture: Image.Image) -> int:
    """The EXIF orientation. ImageOps.exif_transpose would fail on any odd tag beside it."""
    try:
        orientation: int = picture.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # viewers show a photo with broken EXIF as it is stored
        return 1
    return orientation


def conformed(
    image: Image.Image, config: DataConfig, full_size: tuple[int, int], orientation: int
) -> Decoded:
    """An 8-bit image, turned upright and given the config's channels and size."""
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        full_size = full_size[::-1] if orientation > 4 else full_size
    if config.half is not None:
        width = max(image.width // 2, 1)
        left = 0 if config.half == "left" else image.width - width
        image = image.crop((left, 0, left + width, image.height))
        full_size = (max(full_size[0] // 2, 1), full_size[1])
    channels = config.channels or 3
    has_band = image.mode == "RGBX"
    lost_transparency = False
    if channels == 4:
        image = image if has_band else image.convert("RGBA")
    else:
        if image.has_transparency_data:
            image = image.convert("RGBA")
            lost_transparency = image.getchannel("A").getextrema() != (255, 255)
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        image = image.convert("RGB").convert("L" if channels == 1 else "RGB")
    pixels = np.atleast_3d(np.asarray(_fitted(image, config))).transpose(2, 0, 1)
    return Decoded(pixels, full_size, lost_transparency, has_band and channels < 4)


def _fitted(image: Image.Image, config: DataConfig) -> Image.Image:
    size = (config.width, config.height)
    method = Image.Resampling[config.resample.upper()]
    if config.fit == "crop":
        return ImageOps.fit(image, size, method)
    if config.fit == "stretch":
        return image.resize(size, method)
    # ImageOps.pad fails on an image so thin that a side rounds to 0.
    width, height = size
    if image.width * height > image.height * width:
        height = max(1, round(image.height * width / image.width))
    else:
        width = max(1, round(image.width * height / image.height))
    canvas = Image.new(image.mode, size)
    corner = ((config.width - width) // 2, (config.height - height) // 2)
    canvas.paste(image.resize((width, height), method), corner)
    return canvas
