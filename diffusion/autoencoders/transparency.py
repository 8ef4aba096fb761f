"""Transparent images as they look on white, beside their alpha.

The colour of a clear pixel is arbitrary, and a decoder should spend nothing on it. Other images
pass through unchanged. All channels run from -1 to 1.
"""

from __future__ import annotations

import functools

import nnabla as nn
import nnabla.functions as F

_LEAST_OPACITY = 1e-3


def over_white(images: nn.Variable) -> nn.Variable:
    """Lay the colours of (N, 4, H, W) on white."""
    if images.shape[1] != 4:
        return images
    *colours, alpha = F.split(images, axis=1)
    return F.stack(*(1 + (colour - 1) * (alpha + 1) / 2 for colour in colours), alpha, axis=1)


def without_white(images: nn.Variable) -> nn.Variable:
    """The inverse. A pixel too dark for its alpha becomes as opaque as it needs to be."""
    if images.shape[1] != 4:
        return images
    *colours, alpha = F.split(images, axis=1)
    darkest = functools.reduce(F.minimum2, colours)
    opacity = F.maximum_scalar(F.maximum2((alpha + 1) / 2, (1 - darkest) / 2), _LEAST_OPACITY)
    return F.stack(*(1 + (colour - 1) / opacity for colour in colours), 2 * opacity - 1, axis=1)
