"""The transforms of Winograd's minimal filtering (Lavin and Gray 2016).

For a tile d of the input and a filter g, the outputs are Aᵀ[(G g Gᵀ) ⊙ (B d Bᵀ)]A. For a 3x3 filter
that is 36 products for 4x4 outputs, where the direct form has 144. Summed over channels, each of
the 36 positions is one matrix product. The two gradients use the same matrices, transposed.

With stride 2, the even pixels meet two taps, which takes 5 products for 4 outputs, and the odd ones
meet one: 81 products for 4x4 outputs. The four odd positions share their tap, so a filter has 36.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from nnabla_core.engine.xla.kernels.cpu import LANES
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.vectors import (
    FLOATS,
    FUSED,
    INT64,
    POINTER,
    Pointer,
    emit_load,
    emit_store,
    instruction,
)

FILTER_SIDE = 6
"""A transformed filter is this many positions square."""

Factors = list[np.ndarray]
"""A matrix as sparse ones, in the order in which they are applied."""
_TRANSFORMS: list[Factors] = []


class Method(NamedTuple):
    """Sizes along one side of a tile, and the numbers by which `transform` knows the matrices."""

    inputs: int
    """Pixels, and as many positions."""
    outputs: int
    b: int
    g: int
    a: int
    b_transposed: int
    g_transposed: int
    a_transposed: int


def _matrices(outputs: int, taps: int, points: Sequence[float]) -> list[np.ndarray]:
    """B, G and A by Toom and Cook's construction, from values at these points and at infinity."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    b = np.linalg.inv(values(outputs + taps - 1)).T.round(14)
    # With a 1 in each row of B, a row takes one operation less. G makes up for it.
    last = np.array([row[np.flatnonzero(row)[-1]] for row in b])[:, None]
    return [b / last, values(taps) * last, values(outputs)]


def _block_diagonal(*blocks: Any) -> np.ndarray:
    """As SciPy's, whose import would add 20 MB to every run."""
    result = np.zeros((0, 0))
    for block in map(np.atleast_2d, blocks):
        rows, columns = result.shape
        result = np.pad(result, [(0, length) for length in block.shape])
        result[rows:, columns:] = block
    return result


def _by_phase() -> list[np.ndarray]:
    b, g, a = _matrices(4, 2, (1, -1, 0, 1 / 2))
    pixels = np.argsort([0, 2, 4, 6, 8, 1, 3, 5, 7])
    return [
        _block_diagonal(b, np.eye(4))[:, pixels],
        _block_diagonal(g, 1)[:, [0, 2, 1]],
        np.vstack([a, np.eye(4)]),
    ]


def _method(matrices: list[np.ndarray], pairs: int) -> Method:
    """The first `pairs` pairs of points are ±p, whose rows are a sum and a difference."""
    factored = []
    for matrix in matrices:
        butterflies = _block_diagonal(*[[[1, 1], [1, -1]]] * pairs, np.eye(len(matrix) - 2 * pairs))
        factored.append([np.linalg.solve(butterflies, matrix).round(12), butterflies])
    first = len(_TRANSFORMS)
    _TRANSFORMS.extend(factored)
    _TRANSFORMS.extend([matrix.T for matrix in reversed(factors)] for factors in factored)
    return Method(len(matrices[0]), matrices[2].shape[1], *range(first, first + 6))


_POINTS = (2 / 3, -2 / 3, 3 / 2, -3 / 2, 0)  # these round least
METHODS = {
    (3, 1): _method(_matrices(4, 3, _POINTS), 2),
    (5, 1): _method(_matrices(2, 5, _POINTS), 2),
    (3, 2): _method(_by_phase(), 1),
}
"""By the filter's size and stride."""
# Without a stride, the input's gradient is a convolution too, and needs no transposed B.
_UNUSED = {METHODS[3, 1].b_transposed, METHODS[5, 1].b_transposed}


def _applied(builder: Any, factors: Factors, vectors: Sequence[Any]) -> Sequence[Any]:
    for matrix in factors:
        vectors = [_weighted_sum(builder, row, vectors) for row in matrix]
    return vectors


def _weighted_sum(builder: Any, weights: np.ndarray, vectors: Sequence[Any]) -> Any:
    result = None
    for i in sorted(np.flatnonzero(weights), key=lambda i: weights[i] != 1):
        term = vectors[i]
        if weights[i] != 1:
            term = builder.fmul(term, FLOATS([float(weights[i])] * LANES), flags=FUSED)
        result = term if result is None else builder.fadd(result, term, flags=FUSED)
    return result


def _emit_transform(builder: Any, factors: Factors, channel: Any, *given: Any) -> None:
    def at(tile: Sequence[Any], i: int, j: int) -> Any:
        pointer, row, column = tile
        offset = builder.add(builder.mul(INT64(i), row), builder.mul(INT64(j), column))
        return builder.gep(builder.gep(pointer, [channel]), [offset])

    side = range(factors[0].shape[1])
    rows = [
        _applied(builder, factors, [emit_load(builder, at(given[3:], i, j)) for j in side])
        for i in side
    ]
    for j, column in enumerate(zip(*rows)):
        for i, x in enumerate(_applied(builder, factors, column)):
            emit_store(builder, at(given[:3], i, j), x)


_TILE = (POINTER, types.int64, types.int64)


@instruction(types.void, types.int64, types.int64, *_TILE, *_TILE)
def _transform(builder: Any, which: Any, channels: Any, *given: Any) -> None:
    for number, factors in enumerate(_TRANSFORMS):
        if number in _UNUSED:
            continue
        with (
            builder.if_then(builder.icmp_signed("==", which, INT64(number))),
            cgutils.for_range_slice(builder, INT64(0), channels, INT64(LANES)) as (channel, _),
        ):
            _emit_transform(builder, factors, channel, *given)


@Routine
def transform(
    which: int,
    channels: int,
    target: Pointer,
    target_row: int,
    target_column: int,
    source: Pointer,
    source_row: int,
    source_column: int,
) -> None:
    """target = M source Mᵀ, for a square of pixels. Channels are rounded up to whole vectors."""
    _transform(
        which, channels, target, target_row, target_column, source, source_row, source_column
    )
