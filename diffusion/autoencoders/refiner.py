"""The decoder of principal components: it adds edges and detail to their blurred sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.parameter import get_parameter_or_create

from diffusion.networks.layers import conv, dense

_HIDDEN_WIDTH = 256
_BLOCKS = 2


def refined(codes: nn.Variable, sketch: nn.Variable, widths: Sequence[int]) -> nn.Variable:
    """Dense layers to a coarse grid, then residual blocks and a doubling at each level.

    `sketch` is the blurred image (B, C, H, W) of the codes, which every level sees.
    """
    batch, channels, height, width = sketch.shape
    cell = 2 ** len(widths)  # pixels along a side of one place in the grid
    grid = (widths[0], height // cell, width // cell)
    h = F.swish(dense(codes, _HIDDEN_WIDTH, "hidden"))
    h = F.reshape(dense(h, math.prod(grid), "grid"), (batch, *grid))
    for level, features in enumerate(widths):
        with nn.parameter_scope(f"level{level}"):
            if level:
                h = _doubled(h, features, kernel=1)
            h = h + conv(sketch, features, "sketch", cell >> level, cell >> level, pad=0)
            for block in range(_BLOCKS if level else 1):
                h = h + conv(F.swish(h), features, f"mix{block}")
    # A photograph is close to its sketch, and a drawing is better off without the ripples.
    kept = get_parameter_or_create("kept", (1, 1, 1, 1), np.ones((1, 1, 1, 1)))
    return kept * sketch + 0.5 * _doubled(h, channels, kernel=3)


def _doubled(h: nn.Variable, features: int, kernel: int) -> nn.Variable:
    """Twice the size, by a convolution that gives four pixels for each (a pixel shuffle)."""
    batch, _, height, width = h.shape
    h = conv(F.swish(h), 4 * features, "double", kernel, pad=kernel // 2)
    blocks = F.transpose(F.reshape(h, (batch, features, 2, 2, height, width)), (0, 1, 4, 2, 5, 3))
    return F.reshape(blocks, (batch, features, 2 * height, 2 * width))
