"""The one matrix product, with a block of its result held in registers (Goto and van de Geijn 2008).

It has a second form for 16-bit integers, two to a word, which a CPU multiplies twice as fast. Each
row of the left factor and each column of the right one is scaled to a length just under 2^15, so by
the Cauchy-Schwarz inequality no sum can overflow 32 bits, however long it is.
"""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from nnabla_core.engine.xla.kernels.cpu import FEATURES, LANES, REGISTERS, ceil_div
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.vectors import (
    FLOATS,
    FUSED,
    INT64,
    INTEGERS,
    POINTER,
    VECTOR,
    Pointer,
    emit_call,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    instruction,
    load,
    load_first,
    splat,
    sqrt,
    store,
    total,
    where_positive,
)

WIDEST = 4 if REGISTERS == 32 else 2
"""Vectors in the widest panel of the result."""
SHORTEST = 4
"""Rows in the smallest block. The product may touch SHORTEST - 1 rows beyond the last."""

_LENGTH = 32_000
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)


def panel_width(columns: int, widest: int = WIDEST) -> int:
    """The width, in floats, that splits the columns into the fewest and the most even panels."""
    vectors = ceil_div(columns, LANES)
    return ceil_div(vectors, ceil_div(vectors, widest)) * LANES


def _tallest(vectors: int) -> int:
    """Rows in a block, with registers left for a row of b and a number of a."""
    return min(8, (REGISTERS - vectors - 1) // vectors)


def _multiply_add(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if sums.type == FLOATS:
        return builder.fadd(sums, builder.fmul(a, b, flags=FUSED), flags=FUSED)
    name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    if "avx512vnni" in FEATURES and LANES == 16:
        # As assembly, since LLVM would split this instruction in two for most processors.
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(INTEGERS, [INTEGERS, FLOATS, FLOATS])
        return builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", [sums, a, b], False)
    pairs = emit_call(builder, name, INTEGERS, *(builder.bitcast(x, _SHORTS) for x in (a, b)))
    return builder.add(sums, pairs)


def _emit_block(
    builder: Any, rows: int, vectors: int, first_row: Any, ahead: Any, *given: Any
) -> None:
    """c[first_row:][:rows] (+)= a[first_row:][:rows] @ b. Integers come with their scales."""
    c, c_row, a, a_row, a_step, b, b_row, depth, add, *scales = given

    def at(pointer: Any, index: Any, step: Any, vector: int = 0) -> Any:
        return builder.gep(pointer, [builder.add(builder.mul(index, step), INT64(vector * LANES))])

    kind = INTEGERS if scales else FLOATS
    numbers = [builder.add(first_row, INT64(row)) for row in range(rows)]
    places = [[at(c, number, c_row, v) for v in range(vectors)] for number in numbers]
    sums = [[cgutils.alloca_once_value(builder, kind(None)) for _ in row] for row in places]
    starts = [at(a, number, a_row) for number in numbers]
    with cgutils.for_range(builder, depth) as loop:
        emit_prefetch(builder, at(ahead, loop.index, INT64(16)))
        right = [emit_load(builder, at(b, loop.index, b_row, v)) for v in range(vectors)]
        for start, row in zip(starts, sums):
            left = emit_splat(builder, builder.load(at(start, loop.index, a_step)))
            for vector, slot in zip(right, row):
                builder.store(_multiply_add(builder, builder.load(slot), left, vector), slot)

    results = []
    for number, row_places, row in zip(numbers, places, sums):
        for v, (place, slot) in enumerate(zip(row_places, row)):
            x = builder.load(slot)
            if scales:
                row_scale = emit_splat(builder, builder.load(at(scales[0], number, scales[1])))
                column_scales = emit_load(builder, builder.gep(scales[2], [INT64(v * LANES)]))
                x = builder.fmul(builder.sitofp(x, FLOATS), column_scales, flags=FUSED)
                x = builder.fmul(x, row_scale, flags=FUSED)
            results.append((place, x))
    with builder.if_else(builder.icmp_signed("!=", add, INT64(0))) as (adding, replacing):
        with adding:
            for place, x in results:
                emit_store(builder, place, builder.fadd(emit_load(builder, place), x, flags=FUSED))
        with replacing:
            for place, x in results:
                emit_store(builder, place, x)


def _emit_product(builder: Any, rows: Any, width: Any, ahead: Any, *given: Any) -> None:
    """Tall blocks of rows, and then short ones: as many tall ones as leave no row to spare."""
    depth = given[7]
    vectors = builder.sdiv(builder.add(width, INT64(LANES - 1)), INT64(LANES))
    pairs = builder.sdiv(builder.add(rows, INT64(1)), INT64(2))
    for count in range(1, WIDEST + 1):
        with builder.if_then(builder.icmp_signed("==", vectors, INT64(count))):
            height = _tallest(count)
            tall = builder.sdiv(pairs, INT64(height // 2))
            if height % SHORTEST:  # 6 + 2 rows are better done as 4 + 4
                odd = builder.and_(
                    builder.sub(pairs, builder.mul(tall, INT64(height // 2))), INT64(1)
                )
                has_any = builder.zext(builder.icmp_signed(">", tall, INT64(0)), INT64)
                tall = builder.sub(tall, builder.and_(odd, has_any))
            split = builder.mul(tall, INT64(height))
            for start, stop, size in ((INT64(0), split, height), (split, rows, SHORTEST)):
                with cgutils.for_range_slice(builder, start, stop, INT64(size)) as (row, _):
                    block = builder.sdiv(row, INT64(height))
                    lines = builder.gep(ahead, [builder.mul(builder.mul(block, depth), INT64(16))])
                    _emit_block(builder, size, count, row, lines, *given)


_INT = types.int64
_SHARED = (_INT, _INT, POINTER, POINTER, _INT, POINTER, _INT, _INT, POINTER, _INT, _INT, _INT)
_floats = instruction(types.void, *_SHARED)(_emit_product)
_integers = instruction(types.void, *_SHARED, POINTER, _INT, POINTER)(_emit_product)


@Routine
def product(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    a_step: int,
    b: Pointer,
    b_row: int,
    rows: int,
    depth: int,
    width: int,
    add: int,
    ahead: Pointer,
) -> None:
    """c[:rows, :width] = a[:rows, :depth] @ b[:depth, :width], or with `add`, += that.

    The width is one panel, and is rounded up to whole vectors. a[i, k] is a[i * a_row + k * a_step].
    The memory from `ahead` on is fetched meanwhile.
    """
    _floats(rows, width, ahead, c, c_row, a, a_row, a_step, b, b_row, depth, add)


@Routine
def integer_product(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    a_step: int,
    b: Pointer,
    b_row: int,
    rows: int,
    depth: int,
    width: int,
    add: int,
    ahead: Pointer,
    row_scales: Pointer,
) -> None:
    """As `product`, for factors from `round_row` or `round_columns`. Row i's scale is at i * a_row."""
    pairs = (depth + 1) // 2
    scales = b + pairs * b_row
    _integers(
        rows,
        width,
        ahead,
        c,
        c_row,
        a,
        a_row,
        a_step,
        b,
        b_row,
        pairs,
        add,
        row_scales,
        a_row,
        scales,
    )


def _rounded(builder: Any, x: Any) -> Any:
    """Whole numbers in each lane's low 16 bits. Adding 1.5 * 2^23 leaves them there."""
    return builder.bitcast(builder.fadd(x, FLOATS([1.5 * 2**23] * LANES), flags=FUSED), _SHORTS)


@instruction(VECTOR, VECTOR, VECTOR)
def _interleaved(builder: Any, x: Any, y: Any) -> Any:
    """The 16-bit integers x0, y0, x1, y1, ..."""
    lanes = [2 * (i // 2) + 2 * LANES * (i % 2) for i in range(2 * LANES)]
    mask = ir.VectorType(ir.IntType(32), 2 * LANES)(lanes)
    return builder.bitcast(
        builder.shuffle_vector(_rounded(builder, x), _rounded(builder, y), mask), FLOATS
    )


@instruction(VECTOR, VECTOR, VECTOR)
def _joined(builder: Any, x: Any, y: Any) -> Any:
    """The 16-bit integers x0, x1, ..., y0, y1, ..."""
    mask = ir.VectorType(ir.IntType(32), 2 * LANES)(list(range(0, 4 * LANES, 2)))
    return builder.bitcast(
        builder.shuffle_vector(_rounded(builder, x), _rounded(builder, y), mask), FLOATS
    )


@Routine
def round_rows(
    target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, depth: int
) -> None:
    """Each row as integers. Its scale goes in the last word of the target's row's own vector."""
    for row in range(rows):
        numbers = source + row * source_row
        squares = splat(0)
        for k in range(0, depth, LANES):
            x = load_first(numbers + k, depth - k)
            squares += x * x
        scale = sqrt(splat(total(squares))) * (1 / _LENGTH)
        inverse = where_positive(scale, 1 / scale, scale)
        words = target + row * target_row
        for k in range(0, depth, 2 * LANES):
            x = load_first(numbers + k, depth - k)
            y = load_first(numbers + k + LANES, depth - k - LANES)
            store(words + k // 2, _joined(x * inverse, y * inverse))
        store(words + ceil_div(depth, 2 * LANES) * LANES, scale)


@Routine
def round_columns(target: Pointer, source: Pointer, row: int, depth: int, width: int) -> None:
    """Each column as integers, two rows in one, and then a row of their scales. It works in place."""
    for column in range(0, width, LANES):
        numbers = source + column
        even = splat(0)
        odd = splat(0)
        for k in range(0, depth, 2):
            x = load(numbers + k * row)
            y = load(numbers + (k + 1) * row) if k + 1 < depth else splat(0)
            even += x * x
            odd += y * y
        scale = sqrt(even + odd) * (1 / _LENGTH)
        inverse = where_positive(scale, 1 / scale, scale)
        for k in range(0, depth, 2):
            x = load(numbers + k * row)
            y = load(numbers + (k + 1) * row) if k + 1 < depth else splat(0)
            store(target + column + k // 2 * row, _interleaved(x * inverse, y * inverse))
        store(target + column + (depth + 1) // 2 * row, scale)
