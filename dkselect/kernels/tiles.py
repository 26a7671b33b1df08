"""How rows enter every kernel: a tile at a time, as scaled float64, the invalid ones blanked."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import routine
from dkselect.kernels.types import FILLS, Floats, Ints
from dkselect.kernels.vectors import (
    SPAN,
    TILE,
    features,
    load,
    lowest_bit,
    prefetch,
    splat,
    store,
    total,
    where,
    widen,
)

_CACHE_LINE = 64
NO_WEIGHTS = np.empty(0)
EVERY_ROW = np.empty(0, np.int32)


def aligned(n_rows: int, width: int, dtype: type[Any] = np.float64, *, zeros: bool = True) -> NDArray[Any]:
    """A matrix that starts on a cache line, so that no vector straddles two."""
    buffer = (np.zeros if zeros else np.empty)(
        n_rows * width * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8
    )
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    return np.ndarray((n_rows, width), dtype, buffer, -address % _CACHE_LINE)


def padded(matrix: NDArray[Any]) -> Floats:
    """An aligned float64 copy, with zero columns added to fill the last vector of each row."""
    n_rows, n_features = matrix.shape
    copy = aligned(n_rows, -(-n_features // SPAN) * SPAN, zeros=n_features < SPAN)
    copy[:, :n_features] = matrix
    if n_features > SPAN:
        copy[:, n_features:] = 0
    return copy


class Rows(NamedTuple):
    """A block as the kernels see it. Bytes and a flag let one compiled kernel serve both precisions."""

    raw: NDArray[np.uint8]
    double: bool
    weights: Floats
    factor: Floats
    spherical: bool


def as_rows(rows: NDArray[Any], weights: Floats | None, factor: Floats, spherical: bool) -> Rows:
    """`factor` is (1, width), as `padded` makes it."""
    rows = np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
    # The kernels check no bounds.
    if weights is not None and weights.shape != rows.shape[:1]:
        raise ValueError(f"{len(rows)} rows came with weights of shape {weights.shape}.")
    raw = rows.view(np.uint8)
    given = np.ascontiguousarray(NO_WEIGHTS if weights is None else weights, np.float64).view()
    # numba would compile writable and read-only arrays separately.
    raw.flags.writeable = given.flags.writeable = False
    return Rows(raw, rows.itemsize == 8, given, factor, bool(spherical))


class Stage(NamedTuple):
    """One tile: (TILE, width) scaled rows, their (TILE,) weights, and (1, width) counts of missing values.

    numbers: (2 TILE,) where this tile's rows and the next one's lie in the block.
    """

    rows: Floats
    weights: Floats
    missing: Floats
    numbers: NDArray[np.int64]


def new_stage(width: int) -> Stage:
    return Stage(aligned(TILE, width), np.zeros(TILE), np.zeros((1, width)), np.zeros(2 * TILE, np.int64))


@routine
def fill_valid(stage: Stage, rows: Rows, start: int, wanted: int) -> None:
    """Stage a row from `start` on for each bit of `wanted`. They and what follows are valid float32."""
    while wanted:
        i, j = lowest_bit(wanted), 0
        stage.weights[np.uint64(i)] = rows.weights[np.uint64(start + i)] if rows.weights.size else 1.0
        while True:
            store(stage.rows, i, j, features((rows.raw, rows.factor), start + i, j))
            j += SPAN
            if j == stage.rows.shape[1]:
                break
        wanted &= wanted - 1


@routine
def fill(stage: Stage, rows: Rows, chosen: Ints, start: int, count: int) -> int:
    """Stage `count` rows from `start` on (of `chosen`, unless it is empty); return a bit per invalid row.

    Invalid rows get zero values and zero weight, so that no later loop needs a branch for them.
    """
    tile, raw, double, zero = stage.rows, rows.raw, rows.double, splat(0.0)
    checksum = zero
    numbers, last = stage.numbers, (chosen.size or len(raw)) - 1
    for i in range(2 * TILE):
        numbers[i] = start + i
    for i in range(last + 1 - start, 2 * TILE):
        numbers[np.uint64(i)] = last
    if chosen.size:
        for i in range(2 * TILE):
            numbers[i] = chosen[np.uint64(numbers[i])]
    for i in range(TILE):
        stage.weights[i] = rows.weights[np.uint64(numbers[i])] if rows.weights.size else 1.0
    # With a few rows innermost, every test of the precision or of a row's end moves out of the loop.
    for first in range(0, count, SPAN):
        for j in range(0, tile.shape[1], SPAN):
            scale, sums = load(rows.factor, 0, j), zero
            for n in range(SPAN):
                i = first + n
                prefetch(raw, numbers[np.uint64(TILE + i)], j * (8 if double else 4))
                values = widen(raw, numbers[np.uint64(i)], j, double)
                store(tile, i, j, values * scale)
                sums = sums + values * values
            checksum = checksum + sums
    if total(checksum) < FILLS[0][0] ** 2 and not rows.spherical:
        return 0

    invalid, suspect = 0, not total(checksum) < FILLS[0][0] ** 2
    for i in range(count):
        squares, faults = zero, zero
        for j in range(0, tile.shape[1], SPAN):
            values = load(tile, i, j)
            squares = squares + values * values
            if suspect:
                absent = where(values * 0.0 == zero, 0.0, splat(1.0))
                stored = widen(raw, numbers[np.uint64(i)], j, double)
                size = where(stored < zero, zero - stored, stored)
                for low, high in FILLS:
                    absent = where(size < low, absent, where(size < high, 1.0, absent))
                store(stage.missing, 0, j, load(stage.missing, 0, j) + absent)
                faults = faults + absent
        length = math.sqrt(total(squares))
        if total(faults) > 0 or (rows.spherical and not 0 < length < math.inf):
            invalid |= 1 << i
            stage.weights[i] = 0.0
            for j in range(0, tile.shape[1], SPAN):
                store(tile, i, j, zero)
        elif rows.spherical:
            for j in range(0, tile.shape[1], SPAN):
                store(tile, i, j, load(tile, i, j) * (1 / length))
    return invalid
