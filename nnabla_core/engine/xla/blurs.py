"""Blurs on a GPU, as sums of shifted images along one axis at a time.

For StyleGAN2's depthwise filter of 4 by 4, cuDNN takes about 15 times as long.
"""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnabla_core.engine.xla.convolution import Geometry
from nnabla_core.engine.xla.target import barrier
from nnabla_core.engine.xla.windows import Window

Taps = tuple[float, ...]


def separated(filters: np.ndarray, geometry: Geometry) -> tuple[Taps, Taps] | None:
    """The taps down and across, if each channel is filtered alone by their outer product."""
    is_depthwise = len(filters) == geometry.groups and filters[0].size == np.prod(geometry.kernel)
    if not is_depthwise or geometry.dilation != (1, 1) or not filters[0].any():
        return None
    matrices = filters.reshape(-1, *geometry.kernel).astype(np.float64)
    first = matrices[0]
    row, column = np.unravel_index(np.abs(first).argmax(), first.shape)
    down = first[:, column]
    across = first[row] / first[row, column]
    if not np.allclose(matrices, np.outer(down, across), rtol=1e-6, atol=0):
        return None
    return tuple(down.tolist()), tuple(across.tolist())


def blur(x: jax.Array, taps: tuple[Taps, Taps], geometry: Geometry, transposed: bool) -> jax.Array:
    """The convolution of images (batch, height, width, channels), or its transpose."""
    for axis, (before, after) in enumerate(geometry.paddings()):
        size = geometry.kernel[axis]
        length = geometry.inputs[axis]
        window = Window(size, axis + 1, length, before, after, 1, geometry.stride[axis])
        x = _spread(x, taps[axis], window) if transposed else _filtered(x, taps[axis], window)
    return x


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _filtered(x: jax.Array, taps: Taps, window: Window) -> jax.Array:
    margins = [(0, 0, 0)] * x.ndim
    margins[window.axis] = (window.before, window.after, window.up - 1)
    padded = lax.pad(barrier(x), jnp.zeros((), x.dtype), margins)  # or each tap computes x anew
    terms = []
    for start, tap in enumerate(taps):
        shifted = lax.slice_in_dim(padded, start, start + window.places, window.down, window.axis)
        terms.append(tap * shifted.astype(jnp.float32))
    return sum(terms[1:], terms[0]).astype(x.dtype)


def _spread(dy: jax.Array, taps: Taps, window: Window) -> jax.Array:
    """The transpose of `_filtered`. JAX's own would write out a product for each tap."""
    return _filtered(dy, taps[::-1], window.transposed())


_filtered.defvjp(
    lambda x, taps, window: (_filtered(x, taps, window), None),
    lambda taps, window, _, dy: (_spread(dy, taps, window),),
)
