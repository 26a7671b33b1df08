"""Explicit SIMD for numba, on generic LLVM vectors that are lowered to whatever CPU is at hand.

A float64 vector holds `SPAN` neighbouring features of one row. A float32 or int32 vector holds one value
for each of the `TILE` rows of a tile. Both take `+`, `-`, `*`, `<` and `==`, with each other or a scalar.
"""

import operator
from collections.abc import Callable, Sequence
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
PANEL = 6

_I32, _I64 = ir.IntType(32), ir.IntType(64)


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


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(order)), list(order)))


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _I32(0))
    return _shuffle(builder, one, one, [0] * lanes)


def _operands(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The values as vectors of one type, any scalar among them repeated in every lane."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))
    return [
        value
        if isinstance(kind, Vector)
        else _splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _address(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
    """Of `array[i, j]`, given those three, in a C-contiguous matrix."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    i, j = (context.cast(builder, values[n], kinds[n], types.int64) for n in (1, 2))
    return builder.gep(array.data, [builder.add(builder.mul(i, builder.extract_value(array.shape, 1)), j)])


def _read(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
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


# "contract" lets a product and a sum fuse. Nothing is reordered, and NaN keeps its meaning.
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    vector = _vector_of(scalar)
    return vector(scalar), lambda context, builder, _, values: _splat(builder, values[0], vector.lanes)


@intrinsic
def load(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """The vector that starts at `array[i, j]`."""
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values)
        return _read(builder, address, context.get_value_type(vector))

    return vector(array, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, i: Any, j: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _write(builder, _address(context, builder, signature.args, values), values[3])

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
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), _I64)

    return types.int64(mask), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, folded in halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value,) = values
        while (half := value.type.count // 2) > 0:
            low, high = (_shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _I32(0))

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
            at = builder.mul(values[2], _I64(size))
            address = _address(context, builder, signature.args, [*values[:2], at])
            left = builder.sub(row_bytes, at)
            with builder.if_else(builder.icmp_signed(">=", left, _I64(SPAN * size))) as (whole, part):
                with whole:
                    builder.store(builder.fpext(_read(builder, address, stored), wide), result)
                with part:
                    starts = ir.Constant(ir.VectorType(_I32, SPAN), list(range(0, SPAN * size, size)))
                    mask = builder.icmp_signed("<", starts, _splat(builder, builder.trunc(left, _I32), SPAN))
                    name = f"llvm.masked.load.v{SPAN}f{8 * size}.p0"
                    address = builder.bitcast(address, stored.as_pointer())
                    tail = _call(builder, name, stored, address, _I32(1), mask, ir.Constant(stored, None))
                    builder.store(builder.fpext(tail, wide), result)

        with builder.if_else(values[3]) as (doubles, floats):
            with doubles:
                emit_for(ir.DoubleType(), 8)
            with floats:
                emit_for(ir.FloatType(), 4)
        return builder.load(result)

    return vector(raw, types.int64, types.int64, types.boolean), emit


@intrinsic
def prefetch(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """Start fetching `array[i, j]` into the cache. An address out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature.args, values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.int64, types.int64), emit


# An 8 x 8 transpose in three rounds: (distance between the paired vectors, lanes that each of them takes).
# These are the shuffles that x86 and Arm do in one instruction.
_TRANSPOSE = (
    (1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


@intrinsic
def transpose(typing: Any, rows: Any, i: Any, j: Any, shift: Any, unit: Any, columns: Any) -> Any:
    """`columns[j:j+SPAN, i:i+LANES] = ((rows[i:i+LANES, j:j+SPAN] - shift) * unit).T`, as float32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, i, j, shift, unit, target = values

        def narrowed(row: int) -> Any:
            address = _address(context, builder, signature.args, [source, builder.add(i, _I64(row)), j])
            moved = builder.fsub(_read(builder, address, shift.type), shift)
            scaled = builder.fmul(moved, _splat(builder, unit, SPAN))
            return builder.fptrunc(scaled, ir.VectorType(ir.FloatType(), SPAN))

        # With 16 lanes, two 8 x 8 squares are turned side by side.
        square = [narrowed(row) for row in range(SPAN)]
        if LANES > SPAN:
            square = [_shuffle(builder, square[n], narrowed(SPAN + n), range(LANES)) for n in range(SPAN)]
        for distance, *picks in _TRANSPOSE:
            orders = [
                [side + lane % SPAN + lane // SPAN * LANES for side in range(0, LANES, SPAN) for lane in pick]
                for pick in picks
            ]
            square = [
                _shuffle(builder, square[n & ~distance], square[n | distance], orders[bool(n & distance)])
                for n in range(SPAN)
            ]
        for n, column in enumerate(square):
            where_to = [target, builder.add(j, _I64(n)), i]
            _write(builder, _address(context, builder, (columns, types.int64, types.int64), where_to), column)

    return types.void(rows, types.int64, types.int64, shift, types.float64, columns), emit


@intrinsic
def multiply(typing: Any, panels: Any, p: Any, columns: Any, out: Any) -> Any:
    """`out[p*PANEL:(p+1)*PANEL] = panel[0, :, None] + panel[1:].T @ columns`, the sums held in registers.

    Row `p` of `panels` is the panel, of shape (1 + n_features, PANEL), flattened.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(argument: int, i: Any, j: Any) -> Any:
            kinds = (signature.args[argument], types.int64, types.int64)
            return _address(context, builder, kinds, [values[argument], i, j])

        def coefficient(start: Any, n: int) -> Any:
            return _splat(builder, builder.load(address(0, values[1], builder.add(start, _I64(n)))), TILE)

        sums = [cgutils.alloca_once_value(builder, coefficient(_I64(0), n)) for n in range(PANEL)]
        length = builder.extract_value(context.make_array(panels)(context, builder, values[0]).shape, 1)
        with cgutils.for_range(builder, builder.udiv(length, _I64(PANEL)), start=_I64(1)) as loop:
            feature = address(2, builder.sub(loop.index, _I64(1)), _I64(0))
            column = _read(builder, feature, ir.VectorType(ir.FloatType(), TILE))
            for n, running in enumerate(sums):
                factor = coefficient(builder.mul(loop.index, _I64(PANEL)), n)
                product = builder.fmul(column, factor, flags=["contract"])
                builder.store(builder.fadd(builder.load(running), product, flags=["contract"]), running)
        for n, running in enumerate(sums):
            row = builder.add(builder.mul(values[1], _I64(PANEL)), _I64(n))
            _write(builder, address(3, row, _I64(0)), builder.load(running))

    return types.void(panels, types.int64, columns, out), emit
