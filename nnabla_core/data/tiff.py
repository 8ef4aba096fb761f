"""The pages of TIFF files, which tifffile reads."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import TiffImagePlugin

from nnabla_core.data.values import Values, stated_white
from nnabla_core.io.pictures import MAX_PIXELS

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MODES = {
    "MINISWHITE": "L",
    "MINISBLACK": "L",
    "PALETTE": "L",
    "RGB": "RGB",
    "SEPARATED": "CMYK",
    "YCBCR": "YCbCr",
    "CIELAB": "LAB",
}
# Values of the tag Compression.
_FAX_AND_OLD_JPEG = (2, 3, 4, 6)
_JPEG = 7
# Values of the tag ExtraSamples. 0 is a band of no stated meaning, such as infrared.
_PREMULTIPLIED_ALPHA = 1
_ALPHA = 2


class TiffPage(NamedTuple):
    """One picture in an open TIFF file: a page, or one layer of a page that is a volume."""

    file: IO[bytes]
    page: Any
    layer: int
    frame: int = 0
    """How many pictures further on it lies, in a stack that has only its first page."""

    def values(self) -> Values:
        """The page's numbers, and what its tags say of them."""
        page = self.page
        with _as_value_errors():
            if page.imagewidth * page.imagelength > MAX_PIXELS or page.size > 4 * MAX_PIXELS:
                size = f"{page.imagewidth}x{page.imagelength}"
                raise ValueError(f"{size} is over {MAX_PIXELS:,} pixels")
            if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
                raise ValueError("the file is cut short")
            is_subsampled = page.is_subsampled and page.compression != _JPEG
            if page.compression in _FAX_AND_OLD_JPEG or is_subsampled:
                return self._through_libtiff()
            return _interpreted(page, self._samples())

    def _through_libtiff(self) -> Values:
        """Pillow brings libtiff, which decodes the few encodings that tifffile does not."""
        self.file.seek(0)
        picture = TiffImagePlugin.TiffImageFile(self.file)
        picture.seek(self.page.index)
        return Values(np.asarray(picture.convert("RGB")), "RGB")

    def _samples(self) -> np.ndarray:
        """(H, W, samples), whether the file has them plane by plane or pixel by pixel."""
        page = self.page
        if self.frame:
            tiff = page.parent
            tiff.filehandle.seek(page.dataoffsets[0] + self.frame * page.nbytes)
            stored = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size)
        else:
            stored = page.asarray(squeeze=False)
        planes = stored.reshape(page.shaped)[:, self.layer]  # (planes, H, W, samples in each)
        if planes.dtype.kind not in "buif" or not planes.size:
            raise ValueError(f"it holds {planes.dtype} of shape {page.shape}, and no picture")
        return np.concatenate(planes, axis=-1)


@contextmanager
def tiff_pages(file: IO[bytes]) -> Iterator[list[TiffPage]]:
    """The pictures in a TIFF file, without its thumbnails, smaller copies and masks."""
    import tifffile  # slow to import

    with _as_value_errors():
        tiff = tifffile.TiffFile(file)
        pages: list[Any] = [page.aspage() for page in tiff.pages]
        whole = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        if not whole or sum(page.imagedepth for page in whole) > tiff.filehandle.size:
            raise ValueError("it is a damaged TIFF file (it has no pages, or too many)")
        frames = _frames_of_only_page(tiff) if len(pages) == 1 else 1
    with tiff:
        yield [
            TiffPage(file, page, layer, frame)
            for page in whole
            for frame in range(frames)
            for layer in range(page.imagedepth or 1)
        ]


def _frames_of_only_page(tiff: Any) -> int:
    """ImageJ writes a stack of over 4 GB as one page, which the other pictures follow."""
    if not (tiff.is_imagej or tiff.is_shaped) or not tiff.series[0].is_truncated:
        return 1
    stack = tiff.series[0]
    if stack.nbytes > tiff.filehandle.size:
        raise ValueError("the file is cut short")
    return int(stack.size // stack.keyframe.size)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """tifffile trusts a file's tags, and so fails on damaged ones in many ways."""
    import tifffile

    failures = (LookupError, TypeError, ArithmeticError, AttributeError, struct.error, MemoryError)
    try:
        yield
    except (tifffile.TiffFileError, *failures) as error:
        raise ValueError(f"it is a damaged TIFF file ({error})") from error


def _interpreted(page: Any, samples: np.ndarray) -> Values:
    photometric = getattr(page.photometric, "name", page.photometric)
    if photometric not in _MODES:
        raise ValueError(f"its colours are stored as {photometric}, which is not read")
    mode = _MODES[photometric]
    if mode == "YCbCr" and page.compression == _JPEG:
        mode = "RGB"  # the JPEG decoder has converted them
    bands, alpha = _without_alpha(page, samples, colours={"L": 1, "CMYK": 4}.get(mode, 3))

    white = stated_white(bands.dtype, page.iccprofile)
    if bands.dtype.kind in "bu" and (page.bitspersample not in (16, 32, 64) or mode == "CMYK"):
        white = 2**page.bitspersample - 1
    if photometric == "PALETTE":
        bands = page.colormap.T[bands[..., 0].astype(int)]
        white = 65535 if page.colormap.max() > 255 else 255
    elif mode == "LAB":  # a and b are signed, so they cannot be scaled
        bands = (bands >> (page.bitspersample - 8)).astype(np.uint8)
        white = 255
    if mode in ("L", "RGB"):
        bands, mode = _as_grey_or_colour(bands, has_alpha=alpha is not None)
    else:
        bands = bands[..., : 4 if mode == "CMYK" else 3]
    orientation = int(page.tags.valueof("Orientation", 1))
    zero_is_white = photometric == "MINISWHITE"
    return Values(bands, mode, alpha, white, zero_is_white, page.iccprofile, orientation)


def _without_alpha(
    page: Any, samples: np.ndarray, colours: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The other bands, and alpha from 0 to 1. An unmarked fourth band of RGB is alpha too."""
    meanings = list(page.extrasamples) or [_ALPHA] * (colours == 3 and samples.shape[2] == 4)
    found = next((meaning for meaning in meanings if meaning), None)
    if found is None:
        return samples, None
    band = samples.shape[2] - len(meanings) + meanings.index(found)
    opaque = 1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    alpha = samples[..., band] / np.float32(opaque)
    bands = np.delete(samples, band, axis=2)
    if found == _PREMULTIPLIED_ALPHA:
        plain = bands / np.maximum(alpha, 1e-6)[..., None]
        bands = (plain if opaque == 1 else np.rint(plain).clip(0, opaque)).astype(bands.dtype)
    return bands, alpha


def _as_grey_or_colour(bands: np.ndarray, has_alpha: bool) -> tuple[np.ndarray, str]:
    """The first three of several bands are shown as colours, and the next is kept beside them."""
    count = bands.shape[2]
    colour = [0, 1, 2] if count >= 3 else [0]
    if count in (1, 3) or has_alpha:
        return bands[..., colour], "RGB" if count >= 3 else "L"
    return bands[..., [0, 0, 0, 1] if count == 2 else [0, 1, 2, 3]], "RGBX"
