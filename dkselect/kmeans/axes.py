"""Long rows, cut down to the few directions in which they vary most."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkselect.core.stats import leading_subspace
from dkselect.features.space import Space
from dkselect.kernels.types import Floats

# Stretches of rows that stay in the cache.
_TILE_VALUES = 2**16


@dataclass(frozen=True)
class MainAxes:
    """In `space`, the (n_features,) mean and an orthonormal (n_features, n_axes) basis."""

    space: Space
    mean: Floats
    basis: Floats

    @classmethod
    def of(
        cls, rows: NDArray[Any], weights: Floats, space: Space, n_axes: int, rng: np.random.Generator
    ) -> Self:
        spread = space.project(rows)
        mean = weights @ spread / weights.sum()
        spread -= mean
        spread *= np.sqrt(weights)[:, None]
        return cls(space, mean, leading_subspace(spread, n_axes, rng))

    def reduce(self, rows: NDArray[Any]) -> Floats:
        """Rows in the data's own units, on the axes."""
        reduced, step = np.empty((len(rows), self.basis.shape[1])), max(64, _TILE_VALUES // rows.shape[1])
        for start in range(0, len(rows), step):
            tile = self.space.project(rows[start : start + step])
            tile -= self.mean
            np.matmul(tile, self.basis, out=reduced[start : start + step])
        return reduced

    def expand(self, points: Floats) -> Floats:
        """Points on the axes, in the data's own units."""
        return self.space.restore(points @ self.basis.T + self.mean)
