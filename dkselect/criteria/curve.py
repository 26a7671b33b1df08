"""Criteria that need only the SSE curve and the centres, and so are exact on all rows."""

import numpy as np
from numpy.typing import ArrayLike

from dkselect.kernels.types import Floats

PHAM_THRESHOLD = 0.85
# Evenly spread data bends by a factor of up to 2.2 (a square, at K = 4), so an elbow must bend more.
ELBOW_FACTOR = 2.3
# A smaller excess is within the play of the fits, however flat the curve is after it.
ELBOW_MARGIN = 0.002
# A curve that hangs less than this share of its height below its chord looks straight.
_STRAIGHT = 0.02
# Centres compared with all the others at a time, so that no K x K matrix exists.
_BATCH = 256


def pham(ks: ArrayLike, sse: Floats, previous_sse: Floats, n_features: int) -> Floats:
    """f(K) of Pham, Dimov and Nguyen (2005); NaN where the SSE at K - 1 is unknown."""
    ks = np.asarray(ks)
    # The paper's recurrence for a_K, in closed form.
    alpha = 1 - 3 / (4 * n_features) * (5 / 6) ** (ks - 2.0)
    defined = (ks > 1) & (previous_sse != 0)
    return np.divide(sse, alpha * previous_sse, out=np.ones(len(ks)), where=defined)


def _falls(ks: ArrayLike, sse: ArrayLike) -> tuple[Floats, Floats]:
    """Along `ks`, the fall of log SSE into each K, and the fall after it; NaN at both ends.

    The second is scaled to the same step in log K, in which data without clusters falls at a steady rate.
    It is taken from the steepest later step, so a longer flat tail changes nothing.
    """
    ks, sse = np.asarray(ks, float), np.asarray(sse, float)
    before, after = np.full((2, len(ks)), np.nan)
    if len(ks) > 2:
        steps, widths = np.diff(ks), np.diff(np.log(ks))
        steepest = np.maximum.accumulate(np.maximum(-np.diff(sse) / steps, 0)[::-1])[::-1]
        floor = _floor(sse)
        level, onward = np.log(np.maximum(sse, floor)), np.log(np.maximum(sse[:-1] - steepest * steps, floor))
        before[1:-1] = -np.diff(level)[:-1]
        after[1:-1] = (level[:-1] - onward)[1:] * widths[:-1] / widths[1:]
    return before, after


def sharpness(ks: ArrayLike, sse: ArrayLike) -> Floats:
    """How many times faster the SSE falls into each K than after it."""
    before, after = _falls(ks, sse)
    return before / np.maximum(after, 1e-24)


def bends(ks: ArrayLike, sse: ArrayLike) -> Floats:
    """By how much the fall into each K exceeds `ELBOW_FACTOR` times the fall after it."""
    before, after = _falls(ks, sse)
    return before - ELBOW_FACTOR * after


def knee(ks: ArrayLike, sse: ArrayLike, among: ArrayLike | None = None) -> int | None:
    """The K, `among` these if given, at which the curve hangs farthest below its chord; None if it is
    straight.

    Kneedle does this on plain axes. With log SSE against the root of K, the knee follows neither a first huge
    drop nor the length of the tail as much.
    """
    ks, sse = np.asarray(ks), np.asarray(sse, float)
    if len(ks) < 3 or not sse[0] > sse[-1]:
        return None
    allowed = np.isin(ks, ks if among is None else among) & (ks[0] < ks) & (ks < ks[-1])
    for x, y in ((np.sqrt(ks), np.log(np.maximum(sse, _floor(sse)))), (ks, sse)):
        if (sag := _sag(x, y) * allowed).max() > _STRAIGHT and _sag(ks, sse).max() > _STRAIGHT:
            return int(ks[sag.argmax()])
    return None


def is_soft(ks: ArrayLike, bends: Floats, k: int | None) -> bool:
    """Whether the elbow `k` is a knee, and not a sharp bend."""
    return bool(np.any((np.asarray(ks) == k) & ~(bends > ELBOW_MARGIN)))


def _sag(x: Floats, y: Floats) -> Floats:
    return (y[0] - y) / (y[0] - y[-1]) - (x - x[0]) / (x[-1] - x[0])


def _floor(sse: Floats) -> float:
    """What keeps logarithms finite where the SSE reaches zero."""
    return max(sse[sse > 0].min(initial=1.0) * 1e-12, float(np.finfo(float).tiny))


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
    radii, centers = np.sqrt(cluster_sse[filled] / sizes[filled]), centers[filled] - centers[filled][0]
    norms, worst = np.einsum("ij,ij->i", centers, centers), 0.0
    for start in range(0, len(centers), _BATCH):
        batch = slice(start, start + _BATCH)
        squares = norms[batch, None] + norms - 2 * centers[batch] @ centers.T
        np.fill_diagonal(squares[:, batch], np.inf)
        squares[squares <= 0] = np.inf
        worst += ((radii[batch, None] + radii) / np.sqrt(squares)).max(axis=1).sum()
    return worst / len(centers)
