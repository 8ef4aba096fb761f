"""The gradients of a strided convolution, each as one matrix product. On a CPU that is faster."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.banded import banded
from nnabla_core.engine.xla.target import HAS_BARRIERS, on_cpu, stored

_FEWEST_CHANNELS = 32


def pays(w: Shape, stride: Shape) -> bool:
    """Whether a filter's products outweigh moving its patches through memory."""
    return HAS_BARRIERS and on_cpu() and stride == (2, 2) and min(w[2:]) >= _FEWEST_CHANNELS


def data_gradient(dy: jax.Array, w: jax.Array, x: Shape, pad: Shape) -> jax.Array:
    """A patch for each output, and then the sum of the patches that overlap at each pixel."""
    outputs = dy.shape[-1]
    patches = stored(dy.reshape(-1, outputs) @ stored(w.reshape(-1, outputs).T))
    pixels = _pixels(x, w.shape, pad)
    sources = _places_of(pixels, x[1] * x[2]).reshape(*x[1:3], -1)
    return stored(banded(patches.reshape(x[0], len(pixels), x[3]), sources, np.ones(1), 1))


def filter_gradient(x: jax.Array, dy: jax.Array, w: Shape, pad: Shape) -> jax.Array:
    """The patches of x, each weighted by its output's gradient."""
    pixels = _pixels(x.shape, w, pad)
    rows = stored(x).reshape(len(x), -1, x.shape[3])
    patches = stored(banded(rows, pixels[:, None], np.ones(1), 1)).reshape(-1, np.prod(w[:3]))
    return jnp.reshape(stored(stored(dy.reshape(-1, w[3]).T) @ patches).T, w)


def _pixels(x: Shape, w: Shape, pad: Shape) -> np.ndarray:
    """For each output, and each place in the kernel, the pixel that they meet; -1 in the pad."""
    numbers = np.arange(x[1] * x[2]).reshape(x[1:3])
    padded = np.pad(numbers, [(p, p) for p in pad], constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, w[:2])
    return windows[::2, ::2].ravel()


def _places_of(pixels: np.ndarray, count: int) -> np.ndarray:
    """For each pixel, the places in `pixels` that name it, filled up with -1."""
    places = np.argsort(pixels, kind="stable")[np.count_nonzero(pixels < 0) :]
    uses = np.bincount(pixels[places], minlength=count)
    table = np.full((count, uses.max()), -1)
    table[np.arange(uses.max()) < uses[:, None]] = places
    return table
