"""A convolution's shapes, and the choice between Winograd's method and the direct one."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.kernels.cpu import HAS_INTEGER_PRODUCTS, LANES, ceil_div
from nnabla_core.engine.xla.kernels.product import SHORTEST
from nnabla_core.engine.xla.kernels.tiles import NO_TRANSFORM, Axis, Tiling
from nnabla_core.engine.xla.kernels.winograd import METHODS, Method

_FEWEST_FOR_INTEGERS = 48  # a product with a shorter side does not repay the rounding


class ConvLayer(NamedTuple):
    """x and y are (batch, height, width, channels), and w is (height, width, in, out)."""

    x: Shape
    w: Shape
    y: Shape
    pad: Shape
    stride: Shape
    dilation: Shape
    mixed: bool
    """Whether its products may be of 16-bit integers."""
    is_packed: bool = False
    """Whether `convolve` is given the result of `pack` in place of w."""

    def tiles(self) -> int:
        """The rows of its products."""
        return self._tiles(self.method())

    def _tiles(self, method: Method | None) -> int:
        side = 1 if method is None else method.outputs
        return self.x[0] * math.prod(ceil_div(length, side) for length in self.y[1:3])

    def in_long_rows(self, keeps_images: bool) -> ConvLayer:
        """A layer of 1x1 filters, with each image or all as one row. Any other stays as it is.

        The kernels do less bookkeeping within a row than between rows.
        """
        if (*self.w[:2], *self.stride, *self.pad) != (1, 1, 1, 1, 0, 0) or self.x[:3] != self.y[:3]:
            return self
        images = self.x[0] if keeps_images else 1
        row = (images, 1, math.prod(self.x[:3]) // images)
        return self._replace(x=(*row, self.x[3]), y=(*row, self.y[3]))

    def takes_integers(self, *sides: int) -> bool:
        """Whether a product of matrices with these sides is done in integers."""
        return self.mixed and HAS_INTEGER_PRODUCTS and min(sides) >= _FEWEST_FOR_INTEGERS

    def method(self) -> Method | None:
        """Winograd's method, if it has one for this filter that beats the direct one."""
        is_square = self.w[0] == self.w[1] and self.stride[0] == self.stride[1]
        method = METHODS.get((self.w[0], self.stride[0]))
        if method is None or not is_square or max(self.dilation) > 1:
            return None
        if self.stride[0] > 1 and self.takes_integers(*self.w[2:]):
            return None  # the products that it would save are then cheaper than its transforms
        return min(method, None, key=self.cycles)

    def cycles(self, method: Method | None) -> float:
        """An estimate of the time on one core. Two products of vectors take a cycle."""
        inputs, outputs = (ceil_div(channels, LANES) for channels in self.w[2:])
        filters = self.w[2] * outputs  # vectors in one tap
        if method is None:
            taps = self.w[0] * self.w[1]
            each = taps * (filters / 2 + 2 * inputs) + 4 * outputs + 30
            return self._tiles(None) * each + 4 * taps * filters
        each = method.inputs**2 * (0.6 * filters + 6 * inputs + 4 * outputs + 4)
        # Packed filters need no transform, but are four times as much to read.
        return (
            max(self._tiles(method), SHORTEST) * each + (280 if self.is_packed else 120) * filters
        )

    def tilings(self, method: Method | None, written: str) -> list[Tiling]:
        """Those of x and y. The array that is `written` (x, y or w) has its matrix transposed."""
        outputs = 1 if method is None else method.outputs
        x_axes = []
        y_axes = []
        for i in range(2):
            tiles = ceil_div(self.y[i + 1], outputs)
            size = self.w[i] if method is None else method.inputs
            step = outputs * self.stride[i]
            x_axes.append(Axis(self.x[i + 1], tiles, size, step, self.pad[i], self.dilation[i]))
            y_axes.append(Axis(self.y[i + 1], tiles, outputs, outputs, 0, 1))
        x = Tiling(x_axes[0], x_axes[1], self.x[3], NO_TRANSFORM, 1)
        y = Tiling(y_axes[0], y_axes[1], self.y[3], NO_TRANSFORM, 1)
        if method is None:
            return [x, y]
        b = method.b_transposed if written == "x" else method.b
        a = method.a_transposed if written == "y" else method.a
        side = method.inputs
        return [x._replace(transform=b, side=side), y._replace(transform=a, side=side)]
