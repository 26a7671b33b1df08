"""The kernels of a first look at the rows: their moments, and a random number for each."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.tiles import EVERY_ROW, Rows, Stage, aligned, as_rows, fill, new_stage, padded
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, TILE, load, splat, store, where

_ORIGIN, _SUM, _SQUARES, _LOW, _HIGH = range(5)


def moments(
    rows: NDArray[Any], weights: Floats | None, spherical: bool
) -> tuple[int, int, float, Floats, Floats, Floats, Floats, Floats]:
    """The fields of `stats.Moments` for (n, n_features) rows."""
    n_features = rows.shape[1]
    ones = padded(np.ones((1, n_features)))
    stage, sums = new_stage(ones.size), aligned(5, ones.size)
    sums[_LOW], sums[_HIGH] = math.inf, -math.inf
    n_invalid, n_weighted, weight = _gather(as_rows(rows, weights, ones, spherical), EVERY_ROW, stage, sums)
    origin, offsets, squares, low, high = sums[:, :n_features]
    with np.errstate(over="ignore", invalid="ignore"):
        step = offsets / (weight or 1)
        scatter = np.maximum(squares - step * offsets, 0)
    missing = stage.missing[0, :n_features]
    return len(rows) - n_invalid, n_weighted, weight, origin + step, scatter, low, high, missing


@kernel
def _gather(rows: Rows, every_row: Ints, stage: Stage, sums: Floats) -> tuple[int, int, float]:
    """Sum offsets from the first row that counts, so that a large mean costs no digits."""
    tile, weights = stage.rows, stage.weights
    n_invalid, n_weighted, weight = 0, 0, 0.0
    # Long rows are staged a few at a time, to be still in the nearest cache when read by column.
    step = min(TILE, 8 + 1024 // tile.shape[1])
    for start in range(0, len(rows.raw), step):
        count = min(step, len(rows.raw) - start)
        invalid = fill(stage, rows, every_row, start, count)
        for i in range(count):
            n_invalid += invalid >> i & 1
            if weights[i] > 0:
                if n_weighted == 0:
                    for j in range(0, tile.shape[1], SPAN):
                        store(sums, _ORIGIN, j, load(tile, i, j))
                n_weighted += 1
                weight += weights[i]
        for j in range(0, tile.shape[1], SPAN):
            origin, low, high = load(sums, _ORIGIN, j), load(sums, _LOW, j), load(sums, _HIGH, j)
            offsets = squares = splat(0.0)
            for i in range(count):
                if weights[i] > 0:
                    values = load(tile, i, j)
                    weighted = (values - origin) * weights[i]
                    offsets, squares = offsets + weighted, squares + weighted * (values - origin)
                    low, high = where(values < low, values, low), where(high < values, values, high)
            store(sums, _SUM, j, load(sums, _SUM, j) + offsets)
            store(sums, _SQUARES, j, load(sums, _SQUARES, j) + squares)
            store(sums, _LOW, j, low)
            store(sums, _HIGH, j, high)
    return n_invalid, n_weighted, weight


def uniforms(key: int, numbers: int | NDArray[np.int64], n_rows: int) -> Floats:
    """A number in (0, 1) for each row, which depends only on the 63-bit `key` and the row's own number."""
    counters = (
        numbers.astype(np.int64) if isinstance(numbers, np.ndarray) else np.arange(numbers, numbers + n_rows)
    )
    draws = counters.view(np.float64)
    _mix(np.uint64(key), counters.view(np.uint64), draws)
    return draws


@kernel
def _mix(key: np.uint64, counters: NDArray[np.uint64], draws: Floats) -> None:
    for i in range(len(counters)):
        draws[i] = uniform(key, counters[i])


@routine
def uniform(key: np.uint64, counter: np.uint64) -> Any:
    """SplitMix64 (Steele, Lea and Flood, 2014), which can jump straight to any place in its stream."""
    state = key + counter * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (np.int64((state ^ state >> np.uint64(31)) >> np.uint64(12)) + 0.5) * 2.0**-52
