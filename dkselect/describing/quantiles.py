"""Quartiles of any number of values, from a few thousand of them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.types import Floats

# Thinning at least half this many sorted values moves a rank by at most 0.05%, once on each level.
_CAPACITY = 2048


@dataclass(frozen=True)
class Sketch:
    """Sorted values of some columns, thinned by half whenever a level is full. `+` merges two.

    count, totals: of each column's finite values, exactly.
    levels: (n_columns, m) matrices, in which each value on level L stands for 2**L.
    """

    count: int
    totals: Floats
    levels: dict[int, NDArray[Any]]

    @classmethod
    def of(cls, ordered: NDArray[Any]) -> Self:
        """Of (n_columns, n) sorted values. Only a lone column may have gaps."""
        if len(ordered) == 1:
            ordered = ordered[np.isfinite(ordered)][None]
        level = (max(ordered.shape[1] - 1, 0) // _CAPACITY).bit_length()
        kept = ordered[:, 2**level // 2 :: 2**level].copy()
        return cls(ordered.shape[1], ordered.sum(axis=1, dtype=np.float64), {level: kept})

    def __add__(self, other: "Sketch") -> "Sketch":
        levels = dict(self.levels)
        for level, values in other.levels.items():
            while level in levels:
                values = np.hstack([levels.pop(level), values])
                if values.shape[1] > _CAPACITY:
                    values.sort()
                    level, values = level + 1, values[:, level % 2 :: 2].copy()
            levels[level] = values
        return Sketch(self.count + other.count, self.totals + other.totals, levels)

    def quartiles(self) -> Floats:
        """(3, n_columns) as pandas gives them, where no value was dropped; NaN if there is none."""
        if not self.count:
            return np.full((3, len(self.totals)), np.nan)
        values, shares = np.hstack(list(self.levels.values())), (0.25, 0.5, 0.75)
        if values.shape[1] == self.count:
            return np.quantile(np.sort(values).astype(float), shares, axis=1)
        weights = np.concatenate([np.full(kept.shape[1], 2**level) for level, kept in self.levels.items()])
        # NumPy's weighted quantile would take the columns one at a time.
        order, columns = values.argsort(), np.arange(len(values))
        ranks = weights[order].cumsum(axis=1)
        places = [(ranks >= share * weights.sum()).argmax(axis=1) for share in shares]
        return values[columns, order[columns, places]].astype(float)
