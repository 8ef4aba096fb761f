"""Channels-last convolutions and their transposes, with gradient rules that stay fast."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla import strided, winograd
from nnabla_core.engine.xla.filters import Taps, Window, filtered
from nnabla_core.engine.xla.sums import expand
from nnabla_core.engine.xla.target import on_cpu, stored

_NARROW = 64  # up to here, a depthwise filter is fastest as a dense one that is mostly zeros
_SMALL_MAP = 256  # pixels, up to which a matrix over the whole map can be faster still
_MANY_MAPS = 16  # a smaller batch does not repay building those matrices


class Geometry(NamedTuple):
    """How a filter moves over an image: one entry for each spatial axis, and the groups."""

    pad: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def convolve(x: jax.Array, w: jax.Array, geometry: Geometry, known: np.ndarray | None) -> jax.Array:
    """x is (batch, *space, in) and w (*kernel, in / groups, out). `known` is w, if constant."""
    kernel = w.shape[:-2]
    if geometry.groups == 1 and max(kernel) == 1:
        (window,) = _windows(x, kernel, geometry)
        return (window.reshape(-1, x.shape[-1]) @ w.reshape(w.shape[-2:])).reshape(
            *window.shape[:-1], -1
        )
    if on_cpu() and geometry.groups == x.shape[-1] == w.shape[-1]:
        taps = None if known is None or max(geometry.dilation) > 1 else _separable_taps(known)
        if taps is not None:
            return _blur(x, taps, geometry)
        if _are_small_maps(x.shape, w.shape):
            return _as_matrices(x, w, geometry)
        if x.shape[-1] <= _NARROW:
            diagonal = w * jnp.eye(x.shape[-1], dtype=w.dtype)
            return _dense(x, diagonal, geometry._replace(groups=1))
        return _depthwise(x, w, geometry)
    return _dense(x, w, geometry)


def _windows(x: jax.Array, kernel: Sequence[int], geometry: Geometry) -> Iterator[jax.Array]:
    """For each place in the kernel, the pixels that it meets."""
    if any(geometry.pad):
        x = jnp.pad(x, [(0, 0), *((p, p) for p in geometry.pad), (0, 0)])
    reach = [(k - 1) * d for k, d in zip(kernel, geometry.dilation)]
    for place in itertools.product(*map(range, kernel)):
        starts = [p * d for p, d in zip(place, geometry.dilation)]
        stops = [n - r + s for n, r, s in zip(x.shape[1:-1], reach, starts)]
        yield lax.slice(
            x, (0, *starts, 0), (x.shape[0], *stops, x.shape[-1]), (1, *geometry.stride, 1)
        )


def _xla_convolution(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    space = "DHW"[-len(geometry.pad) :]
    return lax.conv_general_dilated(
        x,
        w,
        geometry.stride,
        [(p, p) for p in geometry.pad],
        rhs_dilation=geometry.dilation,
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        feature_group_count=geometry.groups,
    )


def _by_winograd(x: Shape, w: jax.Array, geometry: Geometry) -> bool:
    keeps_size = geometry == Geometry((len(w) // 2,) * 2, (1, 1), (1, 1), 1)
    return keeps_size and w.dtype == jnp.float32 and winograd.pays(x, w.shape)


def _by_patches(w: jax.Array, geometry: Geometry) -> bool:
    is_plain = geometry.groups == 1 and max(geometry.dilation) == 1
    return is_plain and w.dtype == jnp.float32 and strided.pays(w.shape, geometry.stride)


def _filter_gradient(x: jax.Array, dy: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    if _by_winograd(x.shape, w, geometry):
        return winograd.filter_gradient(x, dy, len(w))
    if _by_patches(w, geometry):
        return strided.filter_gradient(x, dy, w.shape, geometry.pad)
    return jax.linear_transpose(lambda w: _xla_convolution(x, w, geometry), w)(dy)[0]


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _dense(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    if _by_winograd(x.shape, w, geometry):
        return winograd.convolve(x, w)
    return _xla_convolution(x, w, geometry)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _transposed(y: jax.Array, w: jax.Array, geometry: Geometry, shape: Shape) -> jax.Array:
    if _by_winograd(shape, w, geometry):
        return winograd.data_gradient(y, w)
    if _by_patches(w, geometry):
        return strided.data_gradient(y, w, shape, geometry.pad)
    x = jax.ShapeDtypeStruct(shape, y.dtype)
    return jax.linear_transpose(lambda x: _xla_convolution(x, w, geometry), x)(y)[0]


def _dense_backward(geometry: Geometry, saved: Any, dy: jax.Array) -> tuple[jax.Array, ...]:
    x, w = saved
    return _transposed(dy, w, geometry, x.shape), _filter_gradient(x, dy, w, geometry)


def _transposed_backward(geometry: Geometry, _: Shape, saved: Any, dx: jax.Array) -> Any:
    # The filter gradient of the matching convolution. JAX's own, through the zeros that a
    # stride inserts, is many times slower.
    y, w = saved
    return _dense(dx, w, geometry), _filter_gradient(dx, y, w, geometry)


_dense.defvjp(lambda x, w, geometry: (_dense(x, w, geometry), (x, w)), _dense_backward)
_transposed.defvjp(lambda y, w, *rest: (_transposed(y, w, *rest), (y, w)), _transposed_backward)


def _depthwise(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """Shifted products: on a CPU, XLA turns a grouped convolution into a dense one."""
    weights = w.reshape(-1, *(1,) * (x.ndim - 1), w.shape[-1])
    views = _windows(x, w.shape[:-2], geometry)
    terms = [view * expand(weights[i], view.shape) for i, view in enumerate(views)]
    return sum(terms[1:], terms[0])


def _are_small_maps(x: Shape, w: Shape) -> bool:
    """Whether `_as_matrices` does less work than a dense filter, with a batch that repays it."""
    pixels = math.prod(x[1:-1])
    is_cheaper = pixels <= min(math.prod(w), _SMALL_MAP)
    return len(x) == 4 and x[-1] <= _NARROW and x[0] >= _MANY_MAPS and is_cheaper


def _as_matrices(x: jax.Array, w: jax.Array, geometry: Geometry) -> jax.Array:
    """A depthwise filter as one matrix for each channel, from all its pixels to all its outputs."""
    batch, height, width, channels = x.shape
    meets = []  # for each axis, (place in the kernel, pixel, output): 1 where the three meet
    for size, length, pad, stride, dilation in zip(w.shape, (height, width), *geometry[:3]):
        starts = np.arange(-pad, length + pad - dilation * (size - 1), stride)
        pixels = dilation * np.arange(size)[:, None, None] + starts
        meets.append(jnp.asarray(pixels == np.arange(length)[:, None], w.dtype))
    matrices = jnp.einsum("ijc,iho,jwv->chwov", w[:, :, 0], *meets)
    maps = stored(stored(x).reshape(-1, channels).T).reshape(channels, batch, height * width)
    y = maps @ stored(matrices).reshape(channels, height * width, -1)
    y = stored(stored(y).reshape(channels, -1).T)
    return stored(y.reshape(batch, *matrices.shape[-2:], channels))


def _separable_taps(w: np.ndarray) -> tuple[Taps, Taps] | None:
    """(down, across) if every channel's filter is the outer product of those two."""
    if w.ndim != 4 or w.sum() == 0:
        return None
    first = w[:, :, 0, 0].astype(np.float64)
    down = first.sum(1)
    across = first.sum(0) / (first.sum() or 1.0)
    if not np.allclose(w, np.outer(down, across)[:, :, None, None], rtol=1e-6, atol=0):
        return None
    return tuple(down.tolist()), tuple(across.tolist())


def _blur(x: jax.Array, taps: tuple[Taps, Taps], geometry: Geometry) -> jax.Array:
    for axis in (1, 2):
        pad = geometry.pad[axis - 1]
        stride = geometry.stride[axis - 1]
        window = Window(len(taps[axis - 1]), axis, x.shape[axis], pad, pad, 1, stride)
        x = filtered(x, taps[axis - 1], window)
    return x
