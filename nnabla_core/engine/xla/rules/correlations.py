"""Sliding products in which both factors vary from pixel to pixel."""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnabla_core.engine.xla.rules.table import Call, Ints, array_rule


@array_rule("PatchCorrelation")
def patch_correlation(
    call: Call,
    first: jax.Array,
    second: jax.Array,
    patch: Ints,
    shift: Ints,
    patch_step: Ints,
    shift_step: Ints,
    padding: Ints,
) -> jax.Array:
    """FlowNet's correlation (Dosovitskiy et al. 2015, equation 1) of (batch, h, w, channels)."""
    border = [(0, 0), (shift[0], shift[0]), (shift[1], shift[1]), (0, 0)]
    padded = jnp.pad(second, border)
    inside = jnp.pad(jnp.ones((1, *second.shape[1:3], 1), bool), border)
    along_axes = [range(0, 2 * reach + 1, step) for reach, step in zip(shift, shift_step)]
    corners = jnp.array(list(itertools.product(*along_axes)))

    @jax.checkpoint  # or the backward pass keeps a copy of `second` for each shift
    def products(corner: jax.Array) -> jax.Array:
        start = (0, corner[0], corner[1], 0)
        shifted = lax.dynamic_slice(padded, start, first.shape)
        met = lax.dynamic_slice(inside, start, (1, *first.shape[1:3], 1))
        return (jnp.where(met, first, 0) * shifted).sum(-1)

    maps = jnp.moveaxis(lax.map(products, corners), 0, -1)
    top, bottom, left, right = padding
    margins = [(0, 0), (top, bottom), (left, right), (0, 0)]
    sums = lax.reduce_window(maps, 0.0, lax.add, (1, *patch, 1), (1, *patch_step, 1), margins)
    return sums.reshape(call.shape)


@array_rule("AdaptiveSeparableConvolution")
def adaptive_separable_convolution(
    call: Call, x: jax.Array, vertical: jax.Array, horizontal: jax.Array
) -> jax.Array:
    """A separable filter for each pixel (Niklaus et al. 2017). Each is (batch, taps, h, w)."""
    height, width = call.shape[2:]
    vertical = vertical[:, :, :height, :width]
    horizontal = horizontal[:, :, :height, :width]
    columns = np.arange(horizontal.shape[1])[:, None] + np.arange(width)
    neighbours = x[..., columns]  # (batch, channels, rows of x, taps, width)
    total = jnp.zeros(call.shape)
    for tap in range(vertical.shape[1]):
        across = (neighbours[:, :, tap : tap + height] * horizontal.swapaxes(1, 2)[:, None]).sum(3)
        total = total + vertical[:, tap, None] * across
    return total
