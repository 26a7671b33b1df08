"""The instructions of the screen: a tile is transposed, perhaps rounded to integers, and multiplied.

A lane of 32 bits holds one feature as float32, two as int16, or four as int8. That number is its `depth`.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dkselect.kernels.jit import CPU_FEATURES
from dkselect.kernels.vectors import (
    I32,
    I64,
    LANES,
    PANEL,
    SPAN,
    TILE,
    Vector,
    address_of,
    broadcast,
    call,
    read,
    shuffle,
    write,
)

# VNNI multiplies and adds int8 or int16 in one instruction. Without it, x86 has int16 in two.
_VNNI, _PAIRS = ("+avx512vnni", "+avx512bw") if LANES == 16 else ("+avxvnni", "+avx2")
DEEPEST = 4 if _VNNI in CPU_FEATURES else 2 if _PAIRS in CPU_FEATURES else 1
# The instruction for int8 takes one side unsigned, so rows are stored this much higher.
BYTE_BIAS = 128
# Added to a small float32, this rounds it, and leaves the whole number in the lowest bits.
_ROUNDER = 1.5 * 2**23

_FLOATS, _INTS = ir.VectorType(ir.FloatType(), TILE), ir.VectorType(I32, TILE)
_ROW = ir.VectorType(ir.FloatType(), SPAN)

# An 8 x 8 transpose in three rounds: (distance between the paired vectors, lanes that each of them takes).
# These are the shuffles that x86 and Arm do in one instruction.
_TRANSPOSE = (
    (1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def _write_turned(builder: Any, rows: Sequence[Any], locate: Callable[[int], Any]) -> None:
    """Write LANES rows of SPAN float32 as SPAN columns, each at the address that `locate` gives for it."""
    # With 16 lanes, two 8 x 8 squares are turned side by side.
    square = list(rows[:SPAN])
    if LANES > SPAN:
        square = [shuffle(builder, rows[n], rows[SPAN + n], range(LANES)) for n in range(SPAN)]
    for distance, *picks in _TRANSPOSE:
        orders = [
            [side + lane % SPAN + lane // SPAN * LANES for side in range(0, LANES, SPAN) for lane in pick]
            for pick in picks
        ]
        square = [
            shuffle(builder, square[n & ~distance], square[n | distance], orders[bool(n & distance)])
            for n in range(SPAN)
        ]
    for n, column in enumerate(square):
        write(builder, locate(n), column)


@intrinsic
def transpose(typing: Any, rows: Any, i: Any, j: Any, shift: Any, unit: Any, columns: Any) -> Any:
    """`columns[j:j+SPAN, i:i+LANES] = (rows[i:i+LANES, j:j+SPAN] * unit - shift).T`, as float32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        locate, (_, i, j, shift, unit, _) = _locator(context, builder, signature, values), values
        unit = broadcast(builder, unit, SPAN)
        staged = (read(builder, locate(0, builder.add(i, I64(n)), j), shift.type) for n in range(LANES))
        narrowed = [builder.fptrunc(_scaled(builder, row, unit, shift), _ROW) for row in staged]
        _write_turned(builder, narrowed, lambda n: locate(5, builder.add(j, I64(n)), i))

    return types.void(rows, types.int64, types.int64, shift, types.float64, columns), emit


@intrinsic
def transpose_stored(typing: Any, raw: Any, start: Any, i: Any, j: Any, frame: Any, columns: Any) -> Any:
    """As `transpose`, from row `start + i` on of a byte matrix of float32; returns their summed squares.

    Each value x becomes `(x - frame[0]) * frame[1] - frame[2]`. Lanes past the end of a row are read too.
    """
    squares = Vector(types.float32, SPAN)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        locate, (_, start, i, j, _, _) = _locator(context, builder, signature, values), values
        near, scale, rest = (read(builder, locate(4, I64(n), j), _ROW) for n in range(3))
        first, at = builder.add(start, i), builder.mul(j, I64(4))
        stored = [read(builder, locate(0, builder.add(first, I64(n)), at), _ROW) for n in range(LANES)]
        moved = [_scaled(builder, builder.fsub(row, near), scale, rest) for row in stored]
        _write_turned(builder, moved, lambda n: locate(5, builder.add(j, I64(n)), i))
        return reduce(
            lambda sums, row: _add_products(builder, 1, sums, row, row), stored, ir.Constant(_ROW, 0)
        )

    return squares(raw, types.int64, types.int64, types.int64, frame, columns), emit


def _scaled(builder: Any, values: Any, scale: Any, shift: Any) -> Any:
    return builder.fsub(builder.fmul(values, scale, flags=["contract"]), shift, flags=["contract"])


def _locator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A function that gives the address of `[i, j]` in the matrix that is the argument of some number."""

    def locate(argument: int, i: Any, j: Any) -> Any:
        kinds = (signature.args[argument], types.int64, types.int64)
        return address_of(context, builder, kinds, [values[argument], i, j])

    return locate


def _rounder(depth: int) -> Any:
    @intrinsic
    def round_to_integers(typing: Any, columns: Any, j: Any, scale: Any, rounded: Any) -> Any:
        """Put `depth` columns, times `scale`, in `rounded[j]`; return the squares of what rounding lost."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            locate, size = _locator(context, builder, signature, values), 32 // depth
            rounder = ir.Constant(_FLOATS, _ROUNDER + BYTE_BIAS * (depth == 4))
            lanes, squares = ir.Constant(_INTS, 0), ir.Constant(_FLOATS, 0)
            for n in range(depth):
                column = read(
                    builder,
                    locate(0, builder.add(builder.mul(values[1], I64(depth)), I64(n)), I64(0)),
                    _FLOATS,
                )
                scaled = builder.fmul(column, values[2])
                whole = builder.fadd(scaled, rounder)
                lost = builder.fsub(scaled, builder.fsub(whole, rounder))
                squares = builder.fadd(
                    squares, builder.fmul(lost, lost, flags=["contract"]), flags=["contract"]
                )
                digits = builder.and_(builder.bitcast(whole, _INTS), ir.Constant(_INTS, 2**size - 1))
                lanes = builder.or_(lanes, builder.shl(digits, ir.Constant(_INTS, n * size)))
            write(builder, locate(3, values[1], I64(0)), lanes)
            return squares

        return scale(columns, types.int64, scale, rounded), emit

    return round_to_integers


def _add_products(builder: Any, depth: int, running: Any, column: Any, factor: Any) -> Any:
    if depth == 1:
        return builder.fadd(running, builder.fmul(column, factor, flags=["contract"]), flags=["contract"])
    if DEEPEST == 2:
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        pairs = (builder.bitcast(side, ir.VectorType(ir.IntType(16), 2 * LANES)) for side in (column, factor))
        return builder.add(running, call(builder, name, running.type, *pairs))
    name = f"llvm.x86.avx512.{'vpdpwssd' if depth == 2 else 'vpdpbusd'}.{32 * LANES}"
    return call(builder, name, running.type, running, column, factor)


def _multiplier(depth: int) -> Any:
    @intrinsic
    def multiply(typing: Any, panels: Any, p: Any, columns: Any, scale: Any, squares: Any, out: Any) -> Any:
        """`out[p*PANEL:(p+1)*PANEL] = panel[0, :, None] + panel[1:].T @ columns`, the sums held in registers.

        Row `p` of `panels` is the panel, of shape (1 + n_lanes, PANEL), flattened. Sums of integers are then
        multiplied by `scale[0]`, and added to `squares[p, :PANEL, None]`.
        """

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            if depth > DEEPEST:
                return
            locate, p, starts = (
                _locator(context, builder, signature, values),
                values[1],
                range(0, TILE, LANES),
            )
            floats = ir.VectorType(ir.FloatType(), LANES)
            register = floats if depth == 1 else ir.VectorType(I32, LANES)

            def spread(argument: int, j: Any) -> Any:
                return broadcast(builder, builder.load(locate(argument, p, j)), LANES)

            sums = [
                [cgutils.alloca_once_value(builder, spread(0, I64(n))) for _ in starts] for n in range(PANEL)
            ]
            length = builder.extract_value(context.make_array(panels)(context, builder, values[0]).shape, 1)
            with cgutils.for_range(builder, builder.udiv(length, I64(PANEL)), start=I64(1)) as loop:
                column = [
                    read(builder, locate(2, builder.sub(loop.index, I64(1)), I64(at)), register)
                    for at in starts
                ]
                for n in range(PANEL):
                    factor = spread(0, builder.add(builder.mul(loop.index, I64(PANEL)), I64(n)))
                    for running, part in zip(sums[n], column, strict=True):
                        builder.store(
                            _add_products(builder, depth, builder.load(running), part, factor), running
                        )
            for n in range(PANEL):
                for running, at in zip(sums[n], starts, strict=True):
                    score = builder.load(running)
                    if depth > 1:
                        part = read(builder, locate(3, I64(0), I64(at)), floats)
                        score = _add_products(
                            builder, 1, spread(4, I64(n)), builder.sitofp(score, floats), part
                        )
                    write(builder, locate(5, builder.add(builder.mul(p, I64(PANEL)), I64(n)), I64(at)), score)

        return types.void(panels, types.int64, columns, scale, squares, out), emit

    return multiply


round_to_pairs, round_to_quads = _rounder(2), _rounder(4)
multiply_floats, multiply_pairs, multiply_quads = _multiplier(1), _multiplier(2), _multiplier(4)
