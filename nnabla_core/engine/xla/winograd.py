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
from jax import lax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.target import HAS_BARRIERS, on_cpu, stored

_TILE = 6
_FEWEST_CHANNELS = {3: 32, 5: 16}
_FEWEST_TILES = 48


def pays(x: Shape, w: Shape) -> bool:
    """The transforms cost per pixel and per weight; the saving is per product of the two."""
    if not (HAS_BARRIERS and on_cpu()) or w[:-2] not in ((3, 3), (5, 5)):
        return False
    tiles = x[0] * math.prod(length // _step(w[0]) for length in x[1:3])
    return min(w[2:]) >= _FEWEST_CHANNELS[w[0]] and tiles >= _FEWEST_TILES


def convolve(x: jax.Array, w: jax.Array) -> jax.Array:
    """x is (batch, height, width, in), and w (kernel, kernel, in, out)."""
    kernel, w = len(w), stored(w)
    for _ in range(2):
        w = _mixed(_evaluation(kernel), [w[:, k] for k in range(kernel)], 0)
    tiles = _tiles(x, _interpolation().T, _step(kernel))
    y = stored(_as_matrices(tiles) @ _as_matrices(w)).reshape(*tiles.shape[:-1], -1)
    for _ in range(2):  # down, then across
        y = _mixed(_evaluation(_step(kernel)).T, list(y), 3)
        y = y.reshape(*y.shape[:2], -1, *y.shape[4:])
    return y[:, : x.shape[1], : x.shape[2]]


def data_gradient(dy: jax.Array, w: jax.Array) -> jax.Array:
    return convolve(dy, w[::-1, ::-1].swapaxes(2, 3))


def filter_gradient(x: jax.Array, dy: jax.Array, kernel: int) -> jax.Array:
    """That of `data_gradient`, by symmetry, so that XLA finds dy transformed already."""
    step = _step(kernel)
    left, right = _tiles(x, _evaluation(step), step), _tiles(dy, _interpolation().T, step)
    dw = stored(jnp.einsum("pti,pto->pio", _as_matrices(left), _as_matrices(right)))
    dw = dw.reshape(_TILE, _TILE, *dw.shape[1:])
    for _ in range(2):
        dw = _mixed(_evaluation(kernel).T[::-1], list(dw), 1)
    return dw


def _step(kernel: int) -> int:
    """Outputs along one side of a tile."""
    return _TILE + 1 - kernel


def _evaluation(terms: int) -> np.ndarray:
    """A polynomial's values at five points and at infinity. These points round least."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])


def _interpolation() -> np.ndarray:
    return np.linalg.inv(_evaluation(_TILE))


def _tiles(x: jax.Array, matrix: np.ndarray, step: int) -> jax.Array:
    """Both sides of each tile transformed: (6, 6, batch, tiles down, tiles across, channels)."""
    side = matrix.shape[1]
    margin = (side - step) // 2
    edges = [(margin, margin + -length % step) for length in x.shape[1:3]]
    x = stored(x)
    if np.any(edges):
        x = stored(jnp.pad(x, [(0, 0), *edges, (0, 0)]))
    for _ in range(2):  # across, then down: each pass puts a new axis in front
        last = x.shape[2] - side
        x = _mixed(matrix, [lax.slice_in_dim(x, k, k + last + 1, step, 2) for k in range(side)], 0)
    return x


def _mixed(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """matrix @ parts, along a new axis. As one plain loop, it is far faster than as a product."""
    shape = [-1 if i == axis else 1 for i in range(parts[0].ndim + 1)]
    weights = matrix.T.astype(np.float32)
    terms = [w.reshape(shape) * jnp.expand_dims(part, axis) for w, part in zip(weights, parts)]
    return stored(sum(terms[1:], terms[0]))


def _as_matrices(tiles: jax.Array) -> jax.Array:
    return tiles.reshape(_TILE**2, -1, tiles.shape[-1])
