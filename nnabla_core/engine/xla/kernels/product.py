"""The one matrix product, with a block of its result in registers (Goto and van de Geijn 2008).

It has a second form for 16-bit integers, two to a word, which a CPU multiplies twice as fast. Each
row of the left factor and each column of the right one is scaled to a length just under 2^15, so by
the Cauchy-Schwarz inequality no sum can overflow 32 bits, however long it is.
"""

from __future__ import annotations

from typing import Any, Callable

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from nnabla_core.engine.xla.kernels.cpu import (
    FEATURES,
    HAS_INTEGER_PRODUCTS,
    LANES,
    LINE,
    REGISTERS,
    ceil_div,
)
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.vectors import (
    FLOATS,
    FUSED,
    INT64,
    INTEGERS,
    POINTER,
    VECTOR,
    WORDS,
    Pointer,
    Words,
    emit_call,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    inline,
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
DEEPEST = 128 if LANES == 16 else 256
"""Rows of a panel that stay in the L1 cache."""
SHORTEST = 4
"""Rows in the smallest block. The product may touch SHORTEST - 1 rows beyond the last."""

_UNROLLED = 1 if REGISTERS == 32 else 2  # steps in the depth between two prefetches
_LENGTH = 32_000
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)


def panel_width(columns: int) -> int:
    """The width, in floats, that splits the columns into the fewest and the most even panels."""
    vectors = ceil_div(columns, LANES)
    return ceil_div(vectors, ceil_div(vectors, WIDEST)) * LANES


@inline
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


def _opaque(builder: Any, pointer: Any) -> Any:
    """The same pointer. Knowing its origin, LLVM would reach each row by adding to the last."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], False)


def _emit_block(
    builder: Any, height: int, vectors: int, first_row: Any, fetch: Any, *given: Any
) -> None:
    """c[first_row:][:height] (+)= a[first_row:][:height] @ b. Integers come with their scales."""
    c, c_row, a, a_row, a_step, b, b_row, depth, add, *scales = given

    def at(pointer: Any, index: Any, step: Any, vector: int = 0) -> Any:
        return builder.gep(pointer, [builder.add(builder.mul(index, step), INT64(vector * LANES))])

    kind = INTEGERS if scales else FLOATS
    rows = [builder.add(first_row, INT64(row)) for row in range(height)]
    sums = [[cgutils.alloca_once_value(builder, kind(None)) for _ in range(vectors)] for _ in rows]
    # An address can add one or two rows to a pointer for free, so every third row has one.
    pointers = [cgutils.alloca_once_value(builder, at(a, row, a_row)) for row in rows[::3]]

    def step(k: Any) -> None:
        right = [emit_load(builder, at(b, k, b_row, v)) for v in range(vectors)]
        column = [_opaque(builder, builder.load(pointer)) for pointer in pointers]
        for pointer, place in zip(pointers, column):
            builder.store(builder.gep(place, [a_step]), pointer)
        for i, slots in enumerate(sums):
            left = emit_splat(builder, builder.load(at(column[i // 3], INT64(i % 3), a_row)))
            for vector, slot in zip(right, slots):
                builder.store(_multiply_add(builder, builder.load(slot), left, vector), slot)

    whole = builder.and_(depth, INT64(-_UNROLLED))
    with cgutils.for_range_slice(builder, INT64(0), whole, INT64(_UNROLLED)) as (k, _):
        fetch()
        for offset in range(_UNROLLED):
            step(builder.add(k, INT64(offset)))
    with cgutils.for_range_slice(builder, whole, depth, INT64(1)) as (k, _):
        step(k)

    results = []
    for row, slots in zip(rows, sums):
        for v, slot in enumerate(slots):
            x = builder.load(slot)
            if scales:
                row_scale = emit_splat(builder, builder.load(at(scales[0], row, a_row)))
                column_scales = emit_load(builder, at(b, depth, b_row, v))
                x = builder.fmul(builder.sitofp(x, FLOATS), column_scales, flags=FUSED)
                x = builder.fmul(x, row_scale, flags=FUSED)
            results.append((at(c, row, c_row, v), x))
    with builder.if_else(builder.icmp_signed("!=", add, INT64(0))) as (adding, replacing):
        with adding:
            for place, x in results:
                emit_store(builder, place, builder.fadd(emit_load(builder, place), x, flags=FUSED))
        with replacing:
            for place, x in results:
                emit_store(builder, place, x)


def _fetcher(builder: Any, steps: Any, ahead: Any, wishes: Any, count: Any) -> Callable[[], None]:
    """Emits one step's prefetches: the next line from `ahead` on, and a share of the wishes."""
    stream = cgutils.alloca_once_value(builder, ahead)
    progress = cgutils.alloca_once_value(builder, INT64(0))  # in 65,536ths of a wish
    rate = builder.sdiv(builder.shl(count, INT64(16)), steps)

    def fetch() -> None:
        emit_prefetch(builder, builder.load(stream))
        builder.store(builder.gep(builder.load(stream), [INT64(LINE)]), stream)
        wish = builder.load(builder.gep(wishes, [builder.lshr(builder.load(progress), INT64(16))]))
        emit_prefetch(builder, builder.inttoptr(wish, ahead.type))
        builder.store(builder.add(builder.load(progress), rate), progress)

    return fetch


def _emit_product(builder: Any, rows: Any, width: Any, tall: Any, steps: Any, *given: Any) -> None:
    """The first `tall` rows in tall blocks, and the others in short ones."""
    fetch = _fetcher(builder, steps, *given[:3])
    for vectors in range(1, WIDEST + 1):
        with builder.if_then(builder.icmp_signed("==", width, INT64(vectors))):
            for start, stop, height in (
                (INT64(0), tall, _tallest(vectors)),
                (tall, rows, SHORTEST),
            ):
                with cgutils.for_range_slice(builder, start, stop, INT64(height)) as (row, _):
                    _emit_block(builder, height, vectors, row, fetch, *given[3:])


_INT = types.int64
_SHARED = (
    *[_INT] * 4,
    POINTER,
    WORDS,
    _INT,
    POINTER,
    _INT,
    POINTER,
    _INT,
    _INT,
    POINTER,
    *[_INT] * 3,
)
_floats = instruction(types.void, *_SHARED)(_emit_product)
_integers = instruction(types.void, *_SHARED, POINTER)(_emit_product)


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
    as_integers: int,
    row_scales: Pointer,
    ahead: Pointer,
    wishes: Words,
    wish_count: int,
) -> None:
    """c[:rows, :width] = a[:rows, :depth] @ b[:depth, :width], or with `add`, += that.

    The width is one panel, rounded up to whole vectors. a[i, k] is a[i * a_row + k * a_step].
    Integers come from `round_rows` or `round_columns`, and row i's scale is at i * a_row.
    Meanwhile the memory from `ahead` on is fetched, and the cache lines at the addresses `wishes`.
    """
    vectors = ceil_div(width, LANES)
    height = _tallest(vectors)
    blocks = (rows + 1) // height
    if (rows + 1 - blocks * height) // 2 % 2 and height % SHORTEST and blocks:
        blocks -= 1  # 6 + 2 rows are better done as 4 + 4
    tall = blocks * height
    depth = ceil_div(depth, 2) if as_integers else depth
    steps = ceil_div(depth, _UNROLLED) * (blocks + ceil_div(rows - tall, SHORTEST))
    sizes = (rows, vectors, tall, steps, ahead, wishes, wish_count)
    operands = (c, c_row, a, a_row, a_step, b, b_row, depth, add)
    if HAS_INTEGER_PRODUCTS and as_integers:
        _integers(*(sizes + operands + (row_scales,)))
    else:
        _floats(*(sizes + operands))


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
    """Each column as integers, two rows in one, and then a row of their scales."""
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
