"""Classical criteria that need rows, and so are estimated from the sample."""

import numpy as np
from numpy.typing import NDArray

from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.kmeans.search import LIGHT, search

_GAP_REFERENCES = 10
_GAP_ROWS, _GAP_ROWS_PER_CLUSTER = 2000, 20


def silhouette(distances: Floats, weights: Floats | None) -> float:
    """The simplified silhouette, from (2, m) squared distances to the nearest and the next nearest centre."""
    nearest, second = distances
    ratios = np.divide(nearest, second, out=np.ones(len(second)), where=second > 0)
    return 1 - float(np.average(np.sqrt(ratios), weights=weights))


def gap(
    rows: Floats, weights: Floats | None, ks: NDArray[np.int64], space: Space, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The gap statistic of Tibshirani, Walther and Hastie (2001) along `ks`, and its standard error.

    The references fill the box around the rows' principal axes. The rows are fitted afresh like them,
    since the SSE of a fit depends on how many rows it has. NaN where either SSE is zero.
    """
    head = slice(max(_GAP_ROWS, _GAP_ROWS_PER_CLUSTER * int(ks[-1])))
    rows, weights = rows[head], None if weights is None else weights[head]
    possible = ks[ks < len(np.unique(rows, axis=0))].tolist()
    gaps, errors = np.full((2, len(ks)), np.nan)
    if not possible:
        return gaps, errors

    def log_sse(points: Floats) -> Floats:
        fits = search(space.points(space.as_centers(points), weights), possible, LIGHT, rng)
        sse = np.array([fit.sse for fit in fits.values()])
        return np.log(np.where(sse > 0, sse, np.nan))

    mean = rows.mean(axis=0)
    axes = np.linalg.svd(rows - mean, full_matrices=False).Vh
    turned = (rows - mean) @ axes.T
    box = turned.min(axis=0), turned.max(axis=0), turned.shape
    references = np.array([log_sse(rng.uniform(*box) @ axes + mean) for _ in range(_GAP_REFERENCES)])
    gaps[: len(possible)] = references.mean(axis=0) - log_sse(rows)
    errors[: len(possible)] = references.std(axis=0) * np.sqrt(1 + 1 / _GAP_REFERENCES)
    return gaps, errors


def gap_pick(ks: NDArray[np.int64], gaps: Floats, errors: Floats) -> int | None:
    """The first K whose gap is within a standard error of the next one's, or else the last that has a gap."""
    settled = ~np.isnan(gaps) & ~(gaps < np.append((gaps - errors)[1:], np.nan))
    return int(ks[settled][0]) if settled.any() else None
