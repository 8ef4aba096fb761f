"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products per tile where the direct form has 144.

With tiles d and filters g, y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A (Lavin and Gray 2016). Each two-sided
transform is one matrix product with a Kronecker square, which XLA runs faster than additions.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape


def _evaluation(terms: int) -> np.ndarray:
    """A polynomial's values at five points and at infinity. These points round least."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])


_A, _G, _BT = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (_evaluation(4), _evaluation(3), np.linalg.inv(_evaluation(6)).T)
)


def pays(x: Shape, w: Shape) -> bool:
    """The transforms cost per pixel and per weight; the saving is per product of the two."""
    whole_tiles = x[1] % 4 == x[2] % 4 == 0
    return whole_tiles and w[:2] == (3, 3) and min(w[2:]) >= 96 and math.prod(x[:3]) >= 1024


def convolve(x: jax.Array, w: jax.Array) -> jax.Array:
    """Stride 1 and padding 1. x is (batch, height, width, in) and w (3, 3, in, out)."""
    batch, height, width, _ = x.shape
    filters = jnp.dot(_G, w.reshape(9, -1)).reshape(36, *w.shape[2:])
    tiles = jnp.dot(_A.T, (_input_tiles(x) @ filters).reshape(36, -1))
    tiles = tiles.reshape(4, 4, batch, height // 4, width // 4, -1)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)


def filter_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    """XLA finds that the forward pass has transformed x already, and reuses that."""
    batch, height, width, channels = dy.shape
    tiles = dy.reshape(batch, height // 4, 4, width // 4, 4, channels).transpose(2, 4, 0, 1, 3, 5)
    products = jnp.dot(_A, tiles.reshape(16, -1)).reshape(36, -1, channels)
    filters = jnp.einsum("tpi,tpo->tio", _input_tiles(x), products)
    return jnp.dot(_G.T, filters.reshape(36, -1)).reshape(3, 3, -1, channels)


def _input_tiles(x: jax.Array) -> jax.Array:
    """Bᵀ d B for each overlapping 6x6 tile d, as (36, tiles, channels)."""
    batch, height, width, channels = x.shape
    pixel = np.pad(np.arange(height * width).reshape(height, width), 1, constant_values=-1)
    index = np.stack(
        [pixel[i : i + height : 4, j : j + width : 4].ravel() for i, j in np.ndindex(6, 6)]
    )
    rows = x.reshape(batch, -1, channels).at[:, index.clip(0)].get(mode="promise_in_bounds")
    tiles = jnp.where((index >= 0)[:, None, :, None], rows.swapaxes(0, 1), 0)
    return jnp.dot(_BT, tiles.reshape(36, -1)).reshape(36, -1, channels)
