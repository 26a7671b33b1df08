"""Criteria that need only the SSE curve and the centres, and so are exact on all rows."""

import numpy as np
from numpy.typing import ArrayLike

from dkselect.criteria.evidence import Floats

PHAM_THRESHOLD = 0.85
# Evenly spread data bends by a factor of up to 2.2 (a square, at K = 4), so an elbow must bend more.
ELBOW_FACTOR = 2.5
# A step that gains under 2% is part of the tail, however flat the curve is after it.
ELBOW_MARGIN = 0.02


def pham(ks: ArrayLike, sse: Floats, previous_sse: Floats, n_features: int) -> Floats:
    """f(K) of Pham, Dimov and Nguyen (2005); NaN where the SSE at K - 1 is unknown."""
    ks = np.asarray(ks)
    # The paper's recurrence for a_K, in closed form.
    alpha = 1 - 3 / (4 * n_features) * (5 / 6) ** (ks - 2.0)
    defined = (ks > 1) & (previous_sse != 0)
    return np.divide(sse, alpha * previous_sse, out=np.ones(len(ks)), where=defined)


def bends(ks: ArrayLike, sse: ArrayLike) -> Floats:
    """How much more log SSE falls into each K than it does afterwards; NaN at both ends.

    Steps are compared per unit of log K, in which data without clusters falls at a steady rate. Of the later
    steps only the steepest counts, so a longer flat tail changes nothing.
    """
    ks, sse = np.asarray(ks, float), np.asarray(sse, float)
    scores = np.full(len(ks), np.nan)
    if len(ks) < 3:
        return scores
    widths = np.diff(np.log(ks))
    steepest = np.maximum.accumulate((-np.diff(sse) / np.diff(ks))[::-1])[::-1]
    next_sse = np.maximum(sse[:-1] - np.maximum(steepest, 0) * np.diff(ks), 0)
    # The floor keeps the logarithms finite where the SSE reaches zero.
    floor = max(sse[0] * np.finfo(float).eps, np.finfo(float).tiny)
    level, next_level = np.log(np.maximum(sse, floor)), np.log(np.maximum(next_sse, floor))
    before, after = -np.diff(level)[:-1], (level[:-1] - next_level)[1:]
    scores[1:-1] = before - ELBOW_FACTOR * after * widths[:-1] / widths[1:]
    return scores


def elbow(ks: ArrayLike, sse: ArrayLike) -> int | None:
    """The K of the sharpest bend, or None where the curve has none."""
    scores = bends(ks, sse)
    return int(np.asarray(ks)[np.nanargmax(scores)]) if (scores > ELBOW_MARGIN).any() else None


def calinski_harabasz(ks: ArrayLike, sse: Floats, total_sse: float, n_rows: int) -> Floats:
    """Variance between clusters over variance within them; NaN at K = 1 and at zero SSE."""
    ks = np.asarray(ks)
    between = (total_sse - sse) * (n_rows - ks)
    return np.divide(between, sse * (ks - 1), out=np.full(len(ks), np.nan), where=(ks > 1) & (sse > 0))


def bic(sizes: Floats, sse: float, n_rows: int, n_features: int) -> float:
    """BIC of round Gaussians that share one variance, each row given to its cluster; NaN at zero SSE.

    Weights count as shares of the `n_rows` rows, so their unit doesn't matter.
    """
    if sse <= 0:
        return np.nan
    shares = sizes[sizes > 0] / sizes.sum()
    variance = sse / (sizes.sum() * n_features)
    per_row = n_features * (np.log(2 * np.pi * variance) + 1) - 2 * shares @ np.log(shares)
    return float(n_rows * per_row + len(sizes) * (n_features + 1) * np.log(n_rows))


def davies_bouldin(centers: Floats, sizes: Floats, cluster_sse: Floats) -> float:
    """Mean over clusters of the worst ratio of two radii to their centres' distance; NaN at K = 1.

    A radius is a root mean square (q = 2 in the 1979 paper), which the passes measure on all rows.
    """
    filled = sizes > 0
    if filled.sum() < 2:
        return np.nan
    radii = np.sqrt(cluster_sse[filled] / sizes[filled])
    distances = np.sqrt(squared_distances(centers[filled]))
    ratios = np.divide(radii[:, None] + radii, distances, out=np.zeros_like(distances), where=distances > 0)
    return float(ratios.max(axis=1).mean())


def squared_distances(centers: Floats) -> Floats:
    """(K, K) between the rows of `centers`, zero on the diagonal."""
    centered = centers - centers.mean(axis=0)
    gram = centered @ centered.T
    norms = gram.diagonal()
    return np.maximum(norms[:, None] + norms - 2 * gram, 0)
