"""Vectors and pointers for Numba. `pointer + n` moves on by n floats, as in C."""

from __future__ import annotations

import operator
from typing import Any, Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from nnabla_core.engine.xla.kernels import cpu
from nnabla_core.engine.xla.kernels.cpu import LANES, LINE

Pointer = Any
Vector = Any
Words = Any
"""A pointer to 64-bit words."""

POINTER = types.CPointer(types.float32)
WORDS = types.CPointer(types.int64)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(INT32, LANES)
FUSED = ("contract",)  # a product and a sum may become one instruction

inline: Any = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""Marks a Python function that kernels may call."""
inline(cpu.ceil_div)
inline(cpu.padded)


class VectorType(types.Type):
    """LANES floats in one register."""


VECTOR = VectorType("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """How LLVM holds a vector."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Let kernels call a function (builder, *values) that emits LLVM instructions."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = zip(cgutils.unpack_tuple(builder, packed[0]), given, arguments)
                made = emit(builder, *(context.cast(builder, *value) for value in values))
                return context.get_dummy_value() if result == types.void else made

            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(typed)

    return define


def emit_call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """A call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def emit_splat(builder: Any, x: Any) -> Any:
    """A vector with x in every lane."""
    first = builder.insert_element(ir.VectorType(x.type, LANES)(None), x, INT32(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def emit_load(builder: Any, pointer: Any) -> Any:
    """A whole vector from memory."""
    return builder.load(builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, x: Any) -> None:
    """A whole vector into memory."""
    builder.store(x, builder.bitcast(pointer, x.type.as_pointer()), align=4)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Ask for a line in the L2 cache. Any address will do."""
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


def _mask(builder: Any, count: Any) -> Any:
    lanes = emit_splat(builder, builder.trunc(count, INT32))
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), lanes)


def _masked_load(builder: Any, pointer: Any, count: Any) -> Any:
    name = f"llvm.masked.load.v{LANES}f32.p0"
    mask = _mask(builder, count)
    return emit_call(builder, name, FLOATS, pointer, INT32(4), mask, FLOATS(None))


def _masked_store(builder: Any, pointer: Any, x: Any, count: Any) -> None:
    name = f"llvm.masked.store.v{LANES}f32.p0"
    emit_call(builder, name, ir.VoidType(), x, pointer, INT32(4), _mask(builder, count))


splat = instruction(VECTOR, types.float32)(emit_splat)
load = instruction(VECTOR, POINTER)(emit_load)
store = instruction(types.void, POINTER, VECTOR)(emit_store)
prefetch = instruction(types.void, POINTER)(emit_prefetch)


@instruction(VECTOR, POINTER, types.int64)
def load_first(builder: Any, pointer: Any, count: Any) -> Any:
    """At most `count` floats from memory, and zeros in the other lanes."""
    result = cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES)), True) as (whole, part):
        with whole:
            builder.store(emit_load(builder, pointer), result)
        with part:
            builder.store(_masked_load(builder, pointer, count), result)
    return builder.load(result)


@instruction(types.void, POINTER, VECTOR, types.int64)
def store_first(builder: Any, pointer: Any, x: Any, count: Any) -> None:
    """At most `count` lanes into memory."""
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES)), True) as (whole, part):
        with whole:
            emit_store(builder, pointer, x)
        with part:
            _masked_store(builder, pointer, x, count)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR)
def where_positive(builder: Any, x: Any, if_positive: Any, otherwise: Any) -> Any:
    """A choice in each lane. NaN is not positive."""
    return builder.select(builder.fcmp_ordered(">", x, FLOATS(None)), if_positive, otherwise)


@instruction(VECTOR, VECTOR)
def sqrt(builder: Any, x: Any) -> Any:
    """The root of each lane."""
    return emit_call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, x)


@instruction(VECTOR, VECTOR, types.int64, VECTOR)
def first_lanes(builder: Any, x: Any, count: Any, rest: Any) -> Any:
    """The first `count` lanes of x, and the others of `rest`."""
    return builder.select(_mask(builder, count), x, rest)


def _folded(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """All the lanes combined, by halves."""
    half = LANES // 2
    while half:
        swapped = INTEGERS([lane ^ half for lane in range(LANES)])
        x = combine(x, builder.shuffle_vector(x, x, swapped))
        half //= 2
    return builder.extract_element(x, INT32(0))


@instruction(types.float32, VECTOR)
def total(builder: Any, x: Any) -> Any:
    """The sum of the lanes."""
    return _folded(builder, x, builder.fadd)


@instruction(types.float32, VECTOR)
def largest(builder: Any, x: Any) -> Any:
    """The largest of the lanes."""
    return _folded(builder, x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@instruction(VECTOR, VECTOR)
def _power_of_two(builder: Any, rounded: Any) -> Any:
    """2^n, for a float whose lowest bits are n + 127."""
    bits = builder.shl(builder.bitcast(rounded, INTEGERS), INTEGERS([23] * LANES))
    return builder.bitcast(bits, FLOATS)


_ROUNDER = 1.5 * 2**23 + 127  # adding this rounds to a whole number, with the exponent's bias


@inline
def exp(x: Vector) -> Vector:
    """e^x to a few units in the last place, for x up to 87. Below -87 it is 0."""
    rounded = _ROUNDER + x * 1.4426950408889634
    n = rounded - _ROUNDER
    # x = n ln 2 + r. ln 2 comes in two parts, so that the first product is exact.
    r = n * 2.1219444005e-4 + (x - n * 0.693359375)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return where_positive(-87.0 - x, splat(0), series * _power_of_two(rounded))


@inline
def sigmoid(x: Vector) -> Vector:
    """1 / (1 + e^-x)."""
    return 1 / (1 + exp(where_positive(-87.0 - x, splat(87.0), 0 - x)))


@instruction(types.void, POINTER, types.int64, POINTER, types.int64)
def transpose_square(
    builder: Any, target: Any, target_row: Any, source: Any, source_row: Any
) -> None:
    """Transpose LANES by LANES floats. Interleaving the two halves log2(LANES) times does that."""
    half = LANES // 2
    starts = [builder.mul(INT64(i), source_row) for i in range(LANES)]
    rows = [emit_load(builder, builder.gep(source, [start])) for start in starts]
    zips = [[first + i // 2 + LANES * (i % 2) for i in range(LANES)] for first in (0, half)]
    for _ in range(half.bit_length()):
        pairs = list(zip(rows[:half], rows[half:]))
        rows = [builder.shuffle_vector(a, b, INTEGERS(lanes)) for a, b in pairs for lanes in zips]
    for i, row in enumerate(rows):
        emit_store(builder, builder.gep(target, [builder.mul(INT64(i), target_row)]), row)


@instruction(WORDS, POINTER)
def as_words(builder: Any, pointer: Any) -> Any:
    """The same memory."""
    return builder.bitcast(pointer, INT64.as_pointer())


@instruction(types.void, WORDS, POINTER)
def store_addresses(builder: Any, words: Any, pointer: Any) -> None:
    """Those of the eight cache lines from `pointer` on."""
    kind = ir.VectorType(INT64, 8)
    first = builder.insert_element(kind(None), builder.ptrtoint(pointer, INT64), INT32(0))
    same = builder.shuffle_vector(first, first, ir.VectorType(INT32, 8)(None))
    emit_store(builder, words, builder.add(same, kind([4 * LINE * i for i in range(8)])))


@inline
def copy(target: Pointer, source: Pointer, count: int) -> None:
    """Copy floats."""
    i = 0
    while i + LANES <= count:
        store(target + i, load(source + i))
        i += LANES
    if i < count:
        store_first(target + i, load_first(source + i, count - i), count - i)


@inline
def clear(target: Pointer, count: int) -> None:
    """Set floats to zero."""
    for i in range(0, count, LANES):
        store_first(target + i, splat(0), count - i)


_ARITHMETIC = {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.imul: "fmul",
    operator.truediv: "fdiv",
}


def _define_arithmetic(symbol: Any, name: str) -> None:
    """Between two vectors, or a vector and a number. And adding a whole number to a pointer."""

    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda x, y: VECTOR if VECTOR in (x, y) else x if x in (POINTER, WORDS) else None

    @lower_builtin(symbol, VectorType, VectorType)
    @lower_builtin(symbol, VectorType, types.Number)
    @lower_builtin(symbol, types.Number, VectorType)
    def on_vectors(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            x
            if kind == VECTOR
            else emit_splat(builder, context.cast(builder, x, kind, types.float32))
            for x, kind in zip(values, signature.args)
        ]
        return getattr(builder, name)(*vectors, flags=FUSED)

    if name == "fadd":
        lower_builtin(symbol, types.CPointer, types.Integer)(_moved)


def _moved(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


for _symbol, _name in _ARITHMETIC.items():
    _define_arithmetic(_symbol, _name)
