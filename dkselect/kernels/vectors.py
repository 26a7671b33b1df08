"""Explicit SIMD for numba, on generic LLVM vectors that are lowered to whatever CPU is at hand.

A float64 vector holds `SPAN` neighbouring features of one row. A float32 or int32 vector holds one value
for each of the `TILE` rows of a tile. Floats take `+`, `-`, `*`, `/`, `<` and `==`, with each other or a
scalar; integers take `+` and `*`, which wrap around.
"""

import operator
import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from dkselect.kernels.jit import CPU_FEATURES

_AVX512 = "+avx512f" in CPU_FEATURES

SPAN = 8
LANES = 16 if _AVX512 else 8
# PANEL sums of TILE lanes and their operands just fill the registers: 29 of 32, or 15 of AVX2's 16.
TILE = 64 if _AVX512 else 16
# x86 without AVX has 16 registers of half the width.
PANEL = 2 if platform.machine().lower() in ("x86_64", "amd64") and "+avx" not in CPU_FEATURES else 6

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _vector_of(dtype: Any) -> Vector:
    return Vector(dtype, SPAN if dtype == types.float64 else TILE)


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), list(order)))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, one, one, [0] * lanes)


def _operands(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The values as vectors of one type, any scalar among them repeated in every lane."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))
    return [
        value
        if isinstance(kind, Vector)
        else broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def address_of(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
    """Of `array[i, j]`, given those three, in a C-contiguous matrix."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    i, j = (context.cast(builder, values[n], kinds[n], types.int64) for n in (1, 2))
    return builder.gep(array.data, [builder.add(builder.mul(i, builder.extract_value(array.shape, 1)), j)])


def read(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _define(operation: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    @type_callable(operation)
    def _type(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if not isinstance(left, Vector):
                return None
            return Vector(types.boolean, left.lanes) if compares else left

        return result

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Number)
    def _lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values))


def _arithmetic(name: str, builder: Any, a: Any, b: Any) -> Any:
    if isinstance(a.type.element, ir.IntType):
        return getattr(builder, name)(a, b)
    # "contract" lets a product and a sum fuse. Nothing is reordered, and NaN keeps its meaning.
    return getattr(builder, f"f{name}")(a, b, flags=["contract"])


_define(operator.add, partial(_arithmetic, "add"))
_define(operator.sub, partial(_arithmetic, "sub"))
_define(operator.mul, partial(_arithmetic, "mul"))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    vector = _vector_of(scalar)
    return vector(scalar), lambda context, builder, _, values: broadcast(builder, values[0], vector.lanes)


@intrinsic
def load(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """The vector that starts at `array[i, j]`."""
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, signature.args, values)
        return read(builder, address, context.get_value_type(vector))

    return vector(array, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, i: Any, j: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        write(builder, address_of(context, builder, signature.args, values), values[3])

    return types.void(array, types.int64, types.int64, vector), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Lane by lane, `chosen` (which may be a scalar) if `mask` else `other`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:]))

    return other(mask, chosen, other), emit


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """An int64 whose bit i is lane i of `mask`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), emit


@intrinsic
def lowest_bit(typing: Any, number: Any) -> Any:
    """The place of the lowest bit that is set in an int64."""
    return number(number), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def root(typing: Any, vector: Any) -> Any:
    """The square root of each lane of a float32 vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call(builder, f"llvm.sqrt.v{TILE}f32", values[0].type, values[0])

    return vector(vector), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, folded in halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value,) = values
        while (half := value.type.count // 2) > 0:
            low, high = (shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def widen(typing: Any, raw: Any, i: Any, j: Any, double: Any) -> Any:
    """Features from `j` on of row `i`, as float64, from a byte matrix that holds float32 or `double` rows.

    Lanes past the end of the row are zero, and their memory is not touched.
    """
    vector = _vector_of(types.float64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = context.get_value_type(vector)
        result = cgutils.alloca_once(builder, wide)
        row_bytes = builder.extract_value(context.make_array(raw)(context, builder, values[0]).shape, 1)

        def emit_for(element: Any, size: int) -> None:
            stored = ir.VectorType(element, SPAN)
            at = builder.mul(values[2], I64(size))
            address = address_of(context, builder, signature.args, [*values[:2], at])
            left = builder.sub(row_bytes, at)
            with builder.if_else(builder.icmp_signed(">=", left, I64(SPAN * size))) as (whole, part):
                with whole:
                    builder.store(builder.fpext(read(builder, address, stored), wide), result)
                with part:
                    starts = ir.Constant(ir.VectorType(I32, SPAN), list(range(0, SPAN * size, size)))
                    mask = builder.icmp_signed(
                        "<", starts, broadcast(builder, builder.trunc(left, I32), SPAN)
                    )
                    name = f"llvm.masked.load.v{SPAN}f{8 * size}.p0"
                    address = builder.bitcast(address, stored.as_pointer())
                    tail = call(builder, name, stored, address, I32(1), mask, ir.Constant(stored, None))
                    builder.store(builder.fpext(tail, wide), result)

        with builder.if_else(values[3]) as (doubles, floats):
            with doubles:
                emit_for(ir.DoubleType(), 8)
            with floats:
                emit_for(ir.FloatType(), 4)
        return builder.load(result)

    return vector(raw, types.int64, types.int64, types.boolean), emit


@intrinsic
def features(typing: Any, rows: Any, i: Any, j: Any) -> Any:
    """Scaled features from `j` on of row `i`: of a padded matrix, or of a pair of stored rows and factors.

    Those rows are float32 in a byte matrix, and are read past their end, where the factors are zero.
    """
    vector = _vector_of(types.float64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, (source, i, j) = context.get_value_type(vector), values
        if isinstance(rows, types.Array):
            return read(builder, address_of(context, builder, signature.args, values), wide)
        (raw, factor), index = cgutils.unpack_tuple(builder, source), (types.int64, types.int64)
        raw = address_of(context, builder, (rows[0], *index), [raw, i, builder.mul(j, I64(4))])
        factor = address_of(context, builder, (rows[1], *index), [factor, I64(0), j])
        stored = builder.fpext(read(builder, raw, ir.VectorType(ir.FloatType(), SPAN)), wide)
        return builder.fmul(stored, read(builder, factor, wide))

    return vector(rows, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """Start fetching `array[i, j]` into the cache. An address out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(address_of(context, builder, signature.args, values), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    return types.void(array, types.int64, types.int64), emit
