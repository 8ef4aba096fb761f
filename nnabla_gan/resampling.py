"""Resample each image of a batch in its own way. R1 needs these to have second derivatives.

nnabla's warp_by_grid has none, so they are built from matrix products and look-ups.
"""

from __future__ import annotations

import itertools

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import UserError, aligned, constant

_MOST_PIXELS = 2**24  # an index is a float32


def interpolation_matrices(size: int, zoom: nn.Variable, shift: nn.Variable) -> nn.Variable:
    """Linear interpolation along one axis, mirrored at the edges: (N, new position, old one)."""
    centre = (size - 1) / 2
    new = constant(np.arange(size)[None, :, None])
    old = constant(np.arange(size)[None, None, :])
    source = (new - centre - aligned(shift, new)) / aligned(zoom, new) + centre
    return F.relu(1 - F.abs(_mirrored(source, size) - old))


def warp(x: nn.Variable, rows: nn.Variable, columns: nn.Variable) -> nn.Variable:
    """Resample images (N, C, H, W) by a matrix for each image and axis."""
    for matrices in (columns, rows):  # each pass acts on the last axis, then swaps the two
        shape = x.shape
        lines = F.batch_matmul(F.reshape(x, (shape[0], -1, shape[3])), matrices, transpose_b=True)
        x = F.transpose(F.reshape(lines, shape), (0, 1, 3, 2))
    return x


def rotated(x: nn.Variable, angle: nn.Variable) -> nn.Variable:
    """Images (N, C, H, W), turned anticlockwise by their angles: bilinear, with mirrored edges."""
    batch, channels, height, width = x.shape
    if batch * height * width > _MOST_PIXELS:
        raise UserError("A batch has too many pixels for the transform tilt. Use train.accumulate.")
    down = constant(np.arange(height)[None, :, None] - (height - 1) / 2)
    across = constant(np.arange(width)[None, None, :] - (width - 1) / 2)
    cos = aligned(F.cos(angle), down)
    sin = aligned(F.sin(angle), down)
    rows = _neighbours(cos * down + sin * across + (height - 1) / 2, height)
    columns = _neighbours(cos * across - sin * down + (width - 1) / 2, width)

    pixels = F.reshape(F.transpose(x, (0, 2, 3, 1)), (-1, channels))
    first_pixel = constant(np.arange(batch)[:, None, None] * height * width)
    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        weight = F.reshape(row_weight * column_weight, (batch, height, width, 1))
        terms.append(F.embed(first_pixel + row * width + column, pixels) * weight)
    return F.transpose(sum(terms[1:], terms[0]), (0, 3, 1, 2))


def _neighbours(position: nn.Variable, size: int) -> list[tuple[nn.Variable, nn.Variable]]:
    """(index, weight) of the pixel on each side of a position."""
    position = _mirrored(position, size)
    below = F.floor(position)
    share = position - below
    return [(below, 1 - share), (F.minimum_scalar(below + 1, size - 1), share)]


def _mirrored(position: nn.Variable, size: int) -> nn.Variable:
    """A position along an axis, reflected at the image's edges until it lies inside."""
    phase = (position + 0.5) / (2 * size)
    reflected = F.abs(phase - F.round(phase)) * (2 * size) - 0.5
    return F.clip_by_value(reflected, 0, size - 1)
