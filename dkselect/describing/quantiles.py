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
    """Sorted values, thinned by half whenever a level is full. `+` merges two.

    count, total: of the finite values, exactly.
    levels: each value on level L stands for 2**L.
    """

    count: int
    total: float
    levels: dict[int, NDArray[Any]]

    @classmethod
    def of(cls, ordered: NDArray[Any]) -> Self:
        """Of sorted values, which is how NaN comes to be last."""
        if len(ordered) and not (np.isfinite(ordered[0]) and np.isfinite(ordered[-1])):
            ordered = ordered[np.isfinite(ordered)]
        level = (max(len(ordered) - 1, 0) // _CAPACITY).bit_length()
        kept = ordered[2**level // 2 :: 2**level].copy()
        return cls(len(ordered), float(ordered.sum(dtype=np.float64)), {level: kept})

    def __add__(self, other: "Sketch") -> "Sketch":
        levels = dict(self.levels)
        for level, values in other.levels.items():
            while level in levels:
                values = np.concatenate([levels.pop(level), values])
                if len(values) > _CAPACITY:
                    values.sort()
                    level, values = level + 1, values[level % 2 :: 2].copy()
            levels[level] = values
        return Sketch(self.count + other.count, self.total + other.total, levels)

    def quartiles(self) -> Floats:
        """(3,) as pandas gives them, where no value was dropped; NaN if there is none."""
        if not self.count:
            return np.full(3, np.nan)
        values, shares = np.concatenate(list(self.levels.values())).astype(float), (0.25, 0.5, 0.75)
        if len(values) == self.count:
            return np.quantile(values, shares)
        weights = np.concatenate([np.full(len(kept), 2.0**level) for level, kept in self.levels.items()])
        return np.quantile(values, shares, method="inverted_cdf", weights=weights)
