"""Channels-last convolutions and their two gradients, each differentiable through the other two."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.target import cpu_kernels, on_cpu, on_each_device, stored

_NARROWEST_GROUP = 32  # output channels


class Geometry(NamedTuple):
    """How a filter moves over an image, with an entry for each spatial axis.

    x is (batch, *inputs, in), w is (*kernel, in / groups, out), and y is (batch, *outputs, out).
    """

    inputs: Shape
    kernel: Shape
    outputs: Shape
    pad: Shape
    """Before the image. What follows the image is implied by the outputs."""
    stride: Shape
    dilation: Shape
    groups: int
    mixed: bool = False
    """Whether a CPU's products may be of 16-bit integers."""

    @staticmethod
    def of(
        inputs: Shape, kernel: Shape, outputs: Shape, args: Mapping[str, Any], precision: str
    ) -> Geometry:
        """From nnabla's arguments. The others, base_axis and output_padding, show in the shapes."""
        moves = (tuple(args["pad"]), tuple(args["stride"]), tuple(args["dilation"]))
        return Geometry(inputs, kernel, outputs, *moves, args["group"], precision == "mixed")

    @staticmethod
    def dense(mixed: bool) -> Geometry:
        """A dense layer, whose rows are images of one pixel."""
        return Geometry((1,), (1,), (1,), (0,), (1,), (1,), 1, mixed)

    def paddings(self) -> list[tuple[int, int]]:
        """(before, after) for each axis. After is negative where no window reaches the end."""
        return [
            (pad, (outputs - 1) * stride + (size - 1) * dilation + 1 - length - pad)
            for length, size, outputs, pad, stride, dilation in zip(*self[:6])
        ]

    def along(self, axes: slice) -> Geometry:
        """The same on some of the axes."""
        fields: list[Any] = [*(sizes[axes] for sizes in self[:6]), *self[6:]]
        return Geometry(*fields)

    def layer(self, batch: int, inputs: int, outputs: int) -> Any:
        """The same for the kernels, with these examples and channels. A line is an image."""
        ones = (1,) * (2 - len(self.kernel))
        return cpu_kernels().convolutions.ConvLayer(
            x=(batch, *ones, *self.inputs, inputs),
            w=(*ones, *self.kernel, inputs // self.groups, outputs),
            y=(batch, *ones, *self.outputs, outputs),
            pad=(0,) * len(ones) + self.pad,
            stride=ones + self.stride,
            dilation=ones + self.dilation,
            mixed=self.mixed,
        )


def _kernel_for(geometry: Geometry, inputs: int, outputs: int) -> Any:
    """The module of kernels that does this convolution, or None."""
    kernels = cpu_kernels() if len(geometry.kernel) <= 2 and inputs * outputs else None
    if kernels is None:
        return None
    if geometry.groups == 1:
        return kernels.convolutions
    return kernels.depthwise if geometry.groups == inputs == outputs else None


def _as(array: jax.Array, shape: Shape) -> jax.Array:
    return array.astype(jnp.float32).reshape(shape)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """y."""
    channels = (x.shape[-1], w.shape[-1])
    kernel = _kernel_for(geometry, *channels)
    if kernel is None:
        return _composed(x, w, geometry)

    def run(x: jax.Array, w: jax.Array) -> jax.Array:
        layer = geometry.layer(len(x), *channels)
        return kernel.convolve(layer, _as(x, layer.x), _as(w, layer.w))

    y = on_each_device(run, x, w, whole=[1])
    return y.reshape(len(x), *geometry.outputs, -1).astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def data_gradient(dy: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """The gradient of x, which is also the deconvolution of dy."""
    channels = (w.shape[-2] * geometry.groups, w.shape[-1])
    shape = (len(dy), *geometry.inputs, channels[0])
    kernel = _kernel_for(geometry, *channels)
    if kernel is None:
        return jax.vjp(lambda x: _composed(x, w, geometry), jnp.zeros(shape, dy.dtype))[1](dy)[0]

    def run(dy: jax.Array, w: jax.Array) -> jax.Array:
        layer = geometry.layer(len(dy), *channels)
        return kernel.data_gradient(layer, _as(dy, layer.y), _as(w, layer.w))

    return on_each_device(run, dy, w, whole=[1]).reshape(shape).astype(dy.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def filter_gradient(x: jax.Array, dy: jax.Array, geometry: Geometry) -> jax.Array:
    """The gradient of w."""
    channels = (x.shape[-1], dy.shape[-1])
    shape = (*geometry.kernel, channels[0] // geometry.groups, channels[1])
    kernel = _kernel_for(geometry, *channels)
    if kernel is None:
        return jax.vjp(lambda w: _composed(x, w, geometry), jnp.zeros(shape, x.dtype))[1](dy)[0]

    def run(x: jax.Array, dy: jax.Array) -> jax.Array:
        layer = geometry.layer(len(x), *channels)
        return kernel.filter_gradient(layer, _as(x, layer.x), _as(dy, layer.y))

    total = _sum_of_shares(on_each_device(run, x, dy))
    return total[..., : channels[1]].reshape(shape).astype(x.dtype)


def _sum_of_shares(shares: jax.Array) -> jax.Array:
    """A short sum joins the loop that reads it. A longer one is faster as a flat loop by itself."""
    if len(shares) <= 2:
        return sum(shares[1:], shares[0])
    first, *others = stored(shares.reshape(len(shares), -1))
    return stored(sum(others, first)).reshape(shares.shape[1:])


convolve.defvjp(
    lambda x, w, g: (convolve(x, w, g), (x, w)),
    lambda g, xw, dy: (data_gradient(dy, xw[1], g), filter_gradient(xw[0], dy, g)),
)
data_gradient.defvjp(
    lambda y, w, g: (data_gradient(y, w, g), (y, w)),
    lambda g, yw, dx: (convolve(dx, yw[1], g), filter_gradient(dx, yw[0], g)),
)
filter_gradient.defvjp(
    lambda x, y, g: (filter_gradient(x, y, g), (x, y)),
    lambda g, xy, dw: (data_gradient(xy[1], dw, g), convolve(xy[0], dw, g)),
)


def _composed(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """A convolution that no kernel does whole: from several that one does, or else XLA's."""
    is_depthwise = 1 < geometry.groups == x.shape[-1] == w.shape[-1]
    if is_depthwise or len(geometry.kernel) > 3 or not (cpu_kernels() and x.size and w.size):
        return _by_xla(x, w, geometry)
    return _by_groups(x, w, geometry) if geometry.groups > 1 else _by_planes(x, w, geometry)


def _by_groups(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """Narrow groups are joined into wider ones, with zeros between their filters."""
    *kernel, inputs, outputs = w.shape
    groups = geometry.groups
    sizes = [n for n in range(1, groups + 1) if groups % n == 0]
    size = next((n for n in sizes if n * outputs // groups >= _NARROWEST_GROUP), groups)
    blocks = w.reshape(*kernel, 1, inputs, groups // size, size, -1)
    is_own = np.eye(size, dtype=bool)[:, None, None, :, None]
    w = jnp.where(is_own, blocks, 0).reshape(*kernel, size * inputs, outputs)
    pairs = zip(*(jnp.split(stored(array), groups // size, -1) for array in (x, w)))
    parts = [convolve(*pair, geometry._replace(groups=1)) for pair in pairs]
    return stored(jnp.concatenate(parts, -1))


def _by_planes(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """In three dimensions, the planes that a window meets become the channels of one image."""
    depthward = geometry.along(slice(1))
    planes = _windows(x.reshape(*x.shape[:2], -1), depthward)
    images = jnp.concatenate([plane.reshape(-1, *x.shape[2:]) for plane in planes], -1)
    filters = jnp.concatenate(list(w), -2)
    flat = geometry.along(slice(1, None))
    return convolve(stored(images), filters, flat).reshape(len(x), *geometry.outputs, -1)


def _by_xla(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    if on_cpu() and 1 < geometry.groups == x.shape[-1] == w.shape[-1]:
        # Shifted products: on a CPU, XLA turns a grouped convolution into a dense one.
        weights = w.reshape(-1, *(1,) * (x.ndim - 1), w.shape[-1])
        first, *others = (view * weights[i] for i, view in enumerate(_windows(x, geometry)))
        return sum(others, first)
    space = "DHW"[-len(geometry.pad) :]
    return lax.conv_general_dilated(
        x,
        w,
        geometry.stride,
        geometry.paddings(),
        rhs_dilation=geometry.dilation,
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        feature_group_count=geometry.groups,
    )


def _windows(x: jax.Array, geometry: Geometry) -> Iterator[jax.Array]:
    """For each place in the kernel, the pixels that it meets."""
    margins = [(0, 0), *geometry.paddings(), (0, 0)]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(before, after, 0) for before, after in margins])
    reach = [(k - 1) * d for k, d in zip(geometry.kernel, geometry.dilation)]
    for place in itertools.product(*map(range, geometry.kernel)):
        starts = [p * d for p, d in zip(place, geometry.dilation)]
        stops = [n - r + s for n, r, s in zip(x.shape[1:-1], reach, starts)]
        yield lax.slice(
            x, (0, *starts, 0), (x.shape[0], *stops, x.shape[-1]), (1, *geometry.stride, 1)
        )
