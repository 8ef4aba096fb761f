"""Float and 16-bit images -> 8 bits, on one scale for a whole set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Callable

import numpy as np
from PIL import Image, ImageFile

from nnabla_core.data.source import Reading
from nnabla_core.errors import UserError

_FLOAT_RANGES = [(0, 1), (-1, 1), (0, 255)]
_INTEGER_RANGES = [(0, 2**bits - 1) for bits in (1, 8, 10, 12, 14, 16)]
_LEGACY_INTEGER_RANGES = [(0, 1), (0, 255), (0, 65535)]
_FLOAT_SLACK = 0.01  # rounding, or a resize's overshoot
_AMBIGUOUS_BELOW = 8  # floats that end between 1 and this are hardly meant to run to 255
# Pillow keeps only the high byte of 16-bit colour. Read in the other byte order, it keeps the low.
_OTHER_BYTE_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B"}


class Scale:
    """Maps values to 8 bits. Floats share one range, and so do integers.

    `scan` yields the values of every float or 16-bit image. It is called only once one is met.
    """

    def __init__(self, reading: Reading, scan: Callable[[], Iterator[np.ndarray]]) -> None:
        self._reading = reading
        self._scan = scan
        self._ranges: dict[str, tuple[float, float]] = {}

    def eight_bit(self, values: np.ndarray) -> np.ndarray:
        """uint8 of the same shape."""
        if not np.isfinite(values).all():
            raise ValueError("it holds nan or inf")
        return _rescaled(values, *self._range(values))

    def _range(self, values: np.ndarray) -> tuple[float, float]:
        kind = _kind(values)
        if kind not in self._ranges:
            self._ranges[kind] = self._choose_range(kind)
        return self._ranges[kind]

    def _choose_range(self, kind: str) -> tuple[float, float]:
        given: tuple[float, float] | None = self._reading.setting("value_range")
        if given is not None:
            return given
        low = np.inf
        high = -np.inf
        for values in self._scan():
            if _kind(values) == kind and np.isfinite(values).all():
                low = min(low, float(values.min()))
                high = max(high, float(values.max()))
        usual = _usual_range(kind, low, high, self._reading.config.legacy_reading)
        found = f"The {kind} values run from {low:g} to {high:g}"
        if usual is None:
            raise UserError(
                f"{found} in {self._reading.config.path}, which is no usual range. "
                f"Say which are black and white, as in data.value_range=[{low:g},{high:g}]."
            )
        self._reading.notices.append(
            f"{found}, so {usual[0]} is black and {usual[1]} is white (data.value_range)."
        )
        return usual


class RoughScale(Scale):
    """Stretches each image from its darkest value to its brightest, so it reads no other."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading, lambda: iter(()))

    def _range(self, values: np.ndarray) -> tuple[float, float]:
        darkest = float(values.min())
        brightest = float(values.max())
        return darkest, brightest if brightest > darkest else darkest + 1


def deep_values(image: ImageFile.ImageFile, file: IO[bytes]) -> np.ndarray | None:
    """The values, without alpha, of a picture not yet loaded; None if they have 8 bits."""
    if is_deep_grey(image):
        return np.asarray(image)
    layout, _, order = _raw_mode(image).partition(";")
    if layout not in ("RGB", "RGBA", "RGBX") or order not in _OTHER_BYTE_ORDER:
        return None
    high_bytes = np.asarray(image)[..., :3].astype(np.uint16)
    again = Image.open(file)
    swapped = f"{layout};{_OTHER_BYTE_ORDER[order]}"
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in again.tile
    ]
    return high_bytes * np.uint16(256) + np.asarray(again)[..., :3]


def is_deep_grey(image: Image.Image) -> bool:
    """Whether this is one channel of floats or of integers beyond 8 bits."""
    return image.mode.startswith(("I", "F"))


def legacy_eight_bit(values: np.ndarray) -> np.ndarray:
    """A file on a scale of its own, as the first release read it."""
    white = 65535
    if _kind(values) == "float":
        white = 1 if values.max() <= 1 else 255
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"values run from {values.min()} to {values.max()}, outside 0 to {white}")
    return _rescaled(values, 0, white)


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """Pillow's name for the layout of the pixels in the file, such as RGB;16B."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return image.mode
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _kind(values: np.ndarray) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def _usual_range(kind: str, low: float, high: float, legacy: bool) -> tuple[int, int] | None:
    """The smallest that fits, since no file says what its white is."""
    if kind == "integer":
        ranges = _LEGACY_INTEGER_RANGES if legacy else _INTEGER_RANGES
        slack = 0.0
    else:
        ranges = _FLOAT_RANGES if legacy or high >= _AMBIGUOUS_BELOW else _FLOAT_RANGES[:2]
        slack = _FLOAT_SLACK
    for black, white in ranges:
        if black - slack <= low and high <= white + slack:
            return black, white
    return None


def _rescaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return np.rint(scaled).clip(0, 255).astype(np.uint8)
