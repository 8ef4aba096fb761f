"""Convolutions that keep the size, by Winograd's minimal filtering (Lavin and Gray 2016).

For each 6x6 tile d and filter g, y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. That is 36 products for 4x4 outputs
of a 3x3 filter, where the direct form has 144. Summed over channels, they are 36 matrix products.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.banded import banded
from nnabla_core.engine.xla.target import HAS_BARRIERS, on_cpu, stored

_TILE = 6
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # these round least, and pairs leave zeros in B
_FEWEST_CHANNELS = {3: 32, 5: 16}
_FEWEST_TILES = 48


def pays(x: Shape, w: Shape) -> bool:
    """Whether this beats the direct form, for an input and a filter of these shapes.

    The transforms cost per pixel and per weight; the saving is per product of the two.
    """
    if not (HAS_BARRIERS and on_cpu()) or w[:-2] not in ((3, 3), (5, 5)):
        return False
    tiles = x[0] * math.prod(length // _step(w[0]) for length in x[1:3])
    return min(w[2:]) >= _FEWEST_CHANNELS[w[0]] and tiles >= _FEWEST_TILES


def convolve(x: jax.Array, w: jax.Array) -> jax.Array:
    """x is (batch, height, width, in), and w (kernel, kernel, in, out)."""
    return _convolve(x, _filters(w, _evaluation(len(w))), len(w))


def data_gradient(dy: jax.Array, w: jax.Array) -> jax.Array:
    """The gradient of x: a convolution of dy by the flipped and transposed filters."""
    # Stored as a matrix, or XLA would only relabel the axes, and read across them six times.
    swapped = stored(stored(w).swapaxes(2, 3).reshape(-1, w.shape[2]))
    swapped = swapped.reshape(*w.shape[:2], -1, w.shape[2])
    return _convolve(dy, _filters(swapped, _evaluation(len(w))[:, ::-1]), len(w))


def filter_gradient(x: jax.Array, dy: jax.Array, kernel: int) -> jax.Array:
    """The gradient of w. It transforms dy as `data_gradient` does, so XLA does that only once."""
    step = _step(kernel)
    left = _tiles(x, _evaluation(step), step)
    right = _tiles(dy, _interpolation().T, step)
    dw = stored(jnp.einsum("pti,pto->pio", _as_matrices(left), _as_matrices(right)))
    dw = dw.reshape(_TILE, _TILE, *dw.shape[1:])
    for _ in range(2):
        dw = _mixed(_evaluation(kernel).T[::-1], list(dw), 1)
    return dw


def _filters(w: jax.Array, matrix: np.ndarray) -> jax.Array:
    """The transformed filters, (36, in, out)."""
    w = stored(w)
    for _ in range(2):
        w = _mixed(matrix, [w[:, k] for k in range(w.shape[1])], 0)
    return _as_matrices(w)


def _convolve(x: jax.Array, filters: jax.Array, kernel: int) -> jax.Array:
    tiles = _tiles(x, _interpolation().T, _step(kernel))
    y = stored(_as_matrices(tiles) @ filters).reshape(*tiles.shape[:-1], -1)
    for _ in range(2):  # down, then across
        y = _mixed(_evaluation(_step(kernel)).T, list(y), 3)
        y = y.reshape(*y.shape[:2], -1, *y.shape[4:])
    return y[:, : x.shape[1], : x.shape[2]]


def _step(kernel: int) -> int:
    """Outputs along one side of a tile."""
    return _TILE + 1 - kernel


def _evaluation(terms: int) -> np.ndarray:
    """A polynomial's values at five points and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _interpolation() -> np.ndarray:
    return np.linalg.inv(_evaluation(_TILE))


def _tiles(x: jax.Array, matrix: np.ndarray, step: int) -> jax.Array:
    """Both sides of each tile transformed: (6, 6, batch, tiles down, tiles across, channels)."""
    side = matrix.shape[1]
    for _ in range(2):  # across, then down: each pass puts a new axis in front
        pixels = np.arange(0, x.shape[2], step)[:, None] + np.arange(side) - (side - step) // 2
        x = jnp.moveaxis(banded(stored(x), pixels, matrix[:, None], 2), 2, 0)
    return x


def _mixed(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """matrix @ parts, along a new axis. As one plain loop, it is far faster than as a product."""
    shape = [-1 if i == axis else 1 for i in range(parts[0].ndim + 1)]
    weights = matrix.T.astype(np.float32)
    terms = [w.reshape(shape) * jnp.expand_dims(part, axis) for w, part in zip(weights, parts)]
    return stored(sum(terms[1:], terms[0]))


def _as_matrices(tiles: jax.Array) -> jax.Array:
    return tiles.reshape(_TILE**2, -1, tiles.shape[-1])
