"""Stored values of any depth and colour space -> the 8-bit sRGB picture that a viewer shows."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import Callable, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from nnabla_core.data.config import DataConfig
from nnabla_core.errors import UserError

_FLOAT_RANGES = [(0, 1), (-1, 1), (0, 255)]
_INTEGER_RANGES = [(0, 2**bits - 1) for bits in (1, 8, 10, 12, 14, 16)]
_FLOAT_SLACK = 0.1  # rounding, or a resize's overshoot
_AMBIGUOUS_BELOW = 8  # floats that end between 1 and this are hardly meant to run to 255
_ICC_SPACES = {"L": "gray", "RGB": "rgb", "CMYK": "cmyk"}


class Values(NamedTuple):
    """A picture as numbers, with what its file says of their meaning."""

    bands: np.ndarray
    """(H, W, C)."""
    mode: str
    """Pillow's name for the bands. The X of RGBX is a fourth band that is no alpha."""
    alpha: np.ndarray | None = None
    """(H, W), from 0 to 1."""
    white: float | None = None
    """The highest value, if the file says. Otherwise the set's `Scale` decides."""
    zero_is_white: bool = False
    profile: bytes | None = None
    orientation: int = 1
    """As in EXIF."""

    def shown(self, scale: Scale) -> Image.Image:
        """The picture in 8 bits, and in sRGB if it has a profile."""
        if self.mode == "RGBX":
            colours = self._replace(bands=self.bands[..., :3], mode="RGB").shown(scale)
            extra = self._replace(bands=self.bands[..., 3:], mode="L", profile=None).shown(scale)
            return Image.merge("RGBX", [*colours.split(), extra])
        if self.bands.dtype.kind == "f" and not np.isfinite(self.bands).all():
            raise ValueError("it holds nan or inf")
        if self.bands.dtype == np.uint8 and self.white in (None, 255):
            levels = self.bands
        else:
            black, white = scale.range_of(self)
            levels = (self.bands.astype(np.float32) - black) * (255 / (white - black))
            levels = levels.clip(0, 255)
        if self.zero_is_white:
            levels = 255 - levels
        if levels.dtype != np.uint8 and _transform(self.profile, self.mode) is not None:
            image = self._in_srgb_before_rounding(levels)
        else:
            pixels = levels if levels.dtype == np.uint8 else np.rint(levels).astype(np.uint8)
            height, width, _ = pixels.shape
            stored = Image.frombytes(self.mode, (width, height), pixels.tobytes())
            image = in_srgb(stored, self.profile)
        if self.alpha is not None:
            image = image.convert("RGB")
            image.putalpha(Image.fromarray(np.rint(255 * self.alpha.clip(0, 1)).astype(np.uint8)))
        return image

    def _in_srgb_before_rounding(self, levels: np.ndarray) -> Image.Image:
        """ImageCms takes only 8 bits, which would leave bands in a linear picture's shadows."""
        from imagecodecs import cms_profile, cms_transform  # slow to import

        assert self.profile is not None
        pixels = cms_transform(
            np.rint(257 * (levels[..., 0] if self.mode == "L" else levels)).astype(np.uint16),
            self.profile,
            cms_profile("srgb"),
            colorspace=_ICC_SPACES[self.mode],
            outcolorspace="rgb",
            planar=False,
            outplanar=False,
            outdtype=np.uint8,
            flags=ImageCms.Flags.NOOPTIMIZE,
        )
        return Image.fromarray(pixels).convert("L" if self.mode == "L" else "RGB")


def stated_white(dtype: np.dtype, profile: bytes | None) -> float | None:
    """A colour profile describes the whole range of a type. Without one, 16 bits may hold 12."""
    if not profile or dtype.kind not in "uf":
        return None
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


class Scale:
    """The black and white of float and 16-bit images. Floats share one range, and so do integers.

    `scan` yields the values of every such image. It is called only once one is met.
    """

    def __init__(self, config: DataConfig, scan: Callable[[], Iterator[Values]]) -> None:
        self.notices: list[str] = []
        self._config = config
        self._scan = scan
        self.ranges: dict[str, tuple[float, float]] = {}
        """(black, white) of each kind of values that has been met."""

    def range_of(self, values: Values) -> tuple[float, float]:
        """(black, white) for one image of the set."""
        if self._config.value_range is not None and values.bands.itemsize > 1:
            return self._config.value_range
        if values.white is not None:
            return 0, values.white
        kind = _kind(values.bands)
        if kind not in self.ranges:
            self.ranges[kind] = self._config.value_range or self._usual_range(kind)
        return self.ranges[kind]

    def _usual_range(self, kind: str) -> tuple[float, float]:
        """The smallest usual range that holds all the values of a kind."""
        low = np.inf
        high = -np.inf
        for values in self._scan():
            bands = values.bands
            is_open = values.white is None and bands.dtype != np.uint8
            if is_open and _kind(bands) == kind and np.isfinite(bands).all():
                low = min(low, float(bands.min()))
                high = max(high, float(bands.max()))
        ranges = _INTEGER_RANGES
        slack = 0.0
        if kind == "float":
            ranges = _FLOAT_RANGES if high >= _AMBIGUOUS_BELOW else _FLOAT_RANGES[:2]
            slack = _FLOAT_SLACK
        found = f"The {kind} values run from {low:g} to {high:g}"
        for black, white in ranges:
            if black - slack <= low and high <= white + slack:
                meaning = f"{black} is black and {white} is white"
                self.notices.append(f"{found}, so {meaning} (data.value_range).")
                return black, white
        raise UserError(
            f"{found} in {self._config.path}, which is no usual range. "
            f"Say which are black and white, as in data.value_range=[{low:g},{high:g}]. "
            "For partners, the key is conditions.paired.value_range."
        )


def _kind(bands: np.ndarray) -> str:
    return "float" if bands.dtype.kind == "f" else "integer"


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An 8-bit image's colours in sRGB, with its transparency."""
    mode = {"1": "L", "LA": "L", "P": "RGB", "PA": "RGB", "RGBA": "RGB"}.get(image.mode, image.mode)
    transform = _transform(profile, mode)
    if transform is None:
        return image
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    shown = transform.apply(image.convert(mode)).convert("L" if mode == "L" else "RGB")
    if alpha is not None:
        shown.putalpha(alpha)
    return shown


@lru_cache(maxsize=16)
def _transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for what viewers ignore: a broken profile or another mode's."""
    if not profile or mode not in _ICC_SPACES:
        return None
    srgb = ImageCms.createProfile("sRGB")
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE  # or shadows are off
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None
    colours = np.mgrid[:256:17, :256:17, :256:17].reshape(3, 64, 64).transpose(1, 2, 0)
    probe = Image.fromarray(colours.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
