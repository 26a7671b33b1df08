"""What each feature is divided by, so that features in different units weigh alike."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Schema
from dkselect.core.stats import Moments, Sample, rounded
from dkselect.core.text import called
from dkselect.kernels.types import Floats

# A wild value lies beyond an empty stretch this many times as wide as all the values before it span. Long
# tails have no such gaps: in a million incomes, the highest is seldom twice the next.
_GAP = 3
# With more cells than one in fifty, they are a group.
_MOST_WILD = 0.02
# Wild values that inflate the deviation by less than this do no harm.
_HARMLESS = 1.2


def spreads(scale: str, moments: Moments, sample: Sample, schema: Schema) -> tuple[Floats, list[str]]:
    """(n_features,) the divisors, which are 1 for a constant feature; and notes on them."""
    spread, notes = moments.high - moments.low if scale == "minmax" else moments.std, []
    spread, names = np.ones_like(spread) if scale == "none" else spread, schema.feature_names
    if scale == "auto":
        values = np.sort(np.vstack([sample.rows, moments.low, moments.high]), axis=0)
        tame = _without_wild_values(sample, values)
        wild, noise = (tame > 0) & (tame * _HARMLESS < spread), _is_rounding(values)
        spread = np.where(noise, 0, np.where(wild, tame, spread))
        notes.append(
            'Each feature is divided by its standard deviation; scale="none" leaves them as they are.'
        )
        for columns in _one_hot_groups(sample.rows, moments, schema):
            spread[columns] *= math.sqrt(len(spread[columns]))
            notes.append(
                f"{called(names, np.arange(len(spread))[columns])} are one category, and weigh as one "
                "feature."
            )
        if (wild & ~noise).any():
            notes.append(
                "A few wild values are left out of the deviation of "
                f"{called(names, np.flatnonzero(wild & ~noise))}."
            )
    spread = np.where((moments.high > moments.low) & (spread > 0), spread, 1)
    # A category weighs as one feature: its columns have a variance of 1 in all, or its levels lie 1 apart.
    for span in schema.categories.values():
        variance = (moments.std[span] ** 2).sum() if scale in ("auto", "standard") else 2
        spread[span] = math.sqrt(variance or 1)
    return spread, notes


def _without_wild_values(sample: Sample, values: Floats) -> Floats:
    """The deviation of the sample within each feature's gaps; 0 where the sorted `values` have none."""
    # Both ends hold a value that is in the sample twice, if the sample has it.
    edge = min(int(_MOST_WILD * len(values)) + 2, (len(values) - 1) // 2)
    low, high = values[edge], values[-1 - edge]
    # Each side is measured from the far end of the bulk, outwards.
    reaches = values[-1 - edge :] - low, high - values[edge::-1]
    limits = []
    for reach in reaches:
        gap = (reach[1:] > (1 + _GAP) * reach[:-1]) & (reach[:-1] > 0)
        limits.append(np.where(gap, reach[:-1] * 2, np.inf).min(axis=0, initial=np.inf))
    tame = np.zeros(values.shape[1])
    for feature in np.flatnonzero(np.isfinite(limits).any(axis=0)):
        column = sample.rows[:, feature].astype(np.float64)
        inside = (column - low[feature] <= limits[0][feature]) & (
            high[feature] - column <= limits[1][feature]
        )
        column, weights = column[inside], sample.weights[inside]
        tame[feature] = math.sqrt(
            np.average((column - np.average(column, weights=weights)) ** 2, weights=weights)
        )
    return tame


def _is_rounding(values: Floats) -> NDArray[np.bool_]:
    """Whether each feature's sorted `values` differ only as results of the same sum can."""
    width, size = values[-1] - values[0], np.abs(values[[0, -1]]).max(axis=0)
    noise = width <= 1e-13 * size
    # The last bits of float32 look like small steps of a large count, but a count is whole.
    near = np.flatnonzero((width <= 2.0**-20 * size) & (size < 2**20))
    noise[near] |= (values[:, near].astype(np.float32) == values[:, near]).all(axis=0)
    # What is left of x - x is tiny, and has few significant bits.
    tiny = np.flatnonzero(size < 1e-6)
    noise[tiny] |= (rounded(values[:, tiny], 12) == values[:, tiny]).all(axis=0)
    return noise


def _one_hot_groups(rows: NDArray[Any], moments: Moments, schema: Schema) -> Iterator[slice]:
    """Runs of flags of which no row sets two, as `get_dummies` makes them."""
    flags = (moments.low == 0) & (moments.high == 1)
    for span in schema.categories.values():
        flags[span] = False
    flags[flags] = (rows[:, flags] % 1 == 0).all(axis=0)
    start = 0
    while start < len(flags):
        stop, taken = start, np.zeros(len(rows), bool)
        while stop < len(flags) and flags[stop] and not (taken & (rows[:, stop] > 0)).any():
            taken, stop = taken | (rows[:, stop] > 0), stop + 1
        # Rare flags fail to coincide by chance. A category covers most rows, even less its first level.
        if stop - start > 1 and taken.mean() >= 0.5:
            yield slice(start, stop)
        start = max(stop, start + 1)
