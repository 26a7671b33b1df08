"""Many centres in groups of neighbours, most of which a row need never meet."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.local import Points
from dkselect.kernels.types import Floats

# Far more than float64 loses in a dot product, as a share of the vectors' lengths.
_ROUNDING = 1e-9
# Stretches of rows that stay in the cache.
_TILE_VALUES = 2**16


class Groups:
    """Of (K, n_features) scaled `centers`. Each group lies about a hub; `members` lists its centres in order.

    A plane square to the line between two hubs has all of one's centres behind it. So they are at least as
    far from a row as that plane is.
    """

    def __init__(self, centers: Floats, factor: Floats, spherical: bool) -> None:
        self._factor, self._spherical, self._origin = factor, spherical, centers.mean(axis=0)
        centred = centers - self._origin
        # A row pays for every group that it meets, and for each centre in it. This many balance the two.
        starts = centred[:: 2 * math.isqrt(len(centers))]
        solution = Points(centred, None).lloyd(starts, 1e-2, 4)
        self._hubs, homes = solution.centers, solution.labels
        self._hubs = self._hubs[used := np.unique(homes)]
        self.members = [np.flatnonzero(homes == hub).astype(np.int32) for hub in used]

        scores, longest = self._scores(centred), np.sqrt(np.einsum("ij,ij->i", centred, centred).max())
        # For each group and each other hub, where the plane lies and how fast scores grow across it.
        self._planes = np.array(
            [(scores[hub, mine] - scores[:, mine]).max(axis=1) for hub, mine in enumerate(self.members)]
        )
        self._planes += _ROUNDING * longest * (longest + 1e-4 * np.linalg.norm(self._origin))
        gaps = np.array([np.linalg.norm(self._hubs - hub, axis=1) for hub in self._hubs])
        self._slopes = 2 * gaps + _ROUNDING * longest

    @np.errstate(all="ignore")
    def bounds(self, rows: NDArray[Any]) -> tuple[NDArray[np.intp], Floats]:
        """Each row's nearest hub; and (n_groups, n) squared distances that no centre of a group is under."""
        homes, bounds = np.empty(len(rows), np.intp), np.empty((len(self._hubs), len(rows)))
        step = max(64, _TILE_VALUES // max(self._hubs.shape))
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            tile = rows[part] * self._factor
            if self._spherical:
                tile /= np.linalg.norm(tile, axis=1, keepdims=True)
            tile -= self._origin
            scores = self._scores(tile)
            homes[part] = home = scores.argmin(axis=0)
            scores -= scores.min(axis=0)
            scores -= self._planes.take(home, axis=1)
            scores /= self._slopes.take(home, axis=1)
            np.square(np.fmax(scores, 0, out=scores), out=bounds[:, part])
        return homes, bounds

    def _scores(self, points: Floats) -> Floats:
        """(n_groups, n) squared distances to the hubs, less each point's squared length."""
        scores = (-2 * self._hubs) @ points.T
        scores += np.einsum("ij,ij->i", self._hubs, self._hubs)[:, None]
        return scores
