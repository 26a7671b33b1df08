"""Rows without clusters that are otherwise like the data, and quick fits to them and to resampled rows."""

from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

from dkselect.core.stats import leading_subspace
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.types import Floats
from dkselect.kmeans import moves

# Quick fits need only be alike on both sides of a comparison.
_TOL, _MOST_STEPS = 2e-3, 30
# Long rows are cut down to their main axes. The rest is noise to k-means, and adds alike to every distance.
_AXES = 32
# Up to here each K is fitted from the one before, as in a default sweep.
_EVERY_K = 20
# Enough rows to compare silhouettes to a hundredth, and for each cluster to outlast resampling.
_ROWS, _ROWS_PER_CLUSTER = 2048, 16


def rows_for(k: int) -> int:
    return max(_ROWS, 1 << (_ROWS_PER_CLUSTER * k - 1).bit_length())


def main_axes(rows: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """`rows` about their middle and on their main axes, and the mean square of what those leave out."""
    centred = rows - np.median(rows[:256], axis=0)
    # A few far rows would claim the axes, and the whole of a covariance.
    lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    if (reach := 3 * np.quantile(lengths, 0.98)) > 0:
        centred *= (reach / np.maximum(lengths, reach))[:, None]
    centred -= centred.mean(axis=0)
    if rows.shape[1] <= _AXES:
        return centred, 0.0
    shadows = centred @ leading_subspace(centred[:_ROWS], _AXES, rng)
    return shadows, max(0.0, float(np.vdot(centred, centred) - np.vdot(shadows, shadows)) / len(rows))


def gaussian_like(rows: Floats, rng: np.random.Generator) -> Floats:
    """Gaussian rows with just the covariance of `rows`, which are centred."""
    noise = rng.standard_normal((len(rows), min(rows.shape[1], len(rows) - 1)))
    shape = np.linalg.qr(rows, "r") if len(rows) > rows.shape[1] else _turned(rows)
    return np.linalg.qr(noise - noise.mean(axis=0)).Q @ shape


def _turned(rows: Floats) -> Floats:
    """(n - 1, n_features) with the cross products of these n centred rows."""
    return np.linalg.qr(np.eye(len(rows), len(rows) - 1) - 1 / len(rows)).Q.T @ rows


def one_blob_like(rows: Floats, rng: np.random.Generator) -> Floats:
    """Rows with each feature's own values, the same rank correlations and as many far rows, but no groups.

    This is a Gaussian copula, less its thin tails: its rows are as far out as the data's normal scores are.
    """
    # A shuffle breaks ties at random.
    shuffled = np.argsort(rng.random(rows.shape), axis=0)
    order = np.take_along_axis(shuffled, np.take_along_axis(rows, shuffled, 0).argsort(0, kind="stable"), 0)
    scores, blob = np.empty((2, *rows.shape))
    np.put_along_axis(scores, order, _normal_scores(len(rows))[:, None], 0)
    normal = gaussian_like(scores, rng)
    lengths = np.linalg.norm(normal, axis=1)
    normal *= (np.sort(np.linalg.norm(scores, axis=1))[lengths.argsort().argsort()] / lengths)[:, None]
    np.put_along_axis(blob, normal.argsort(axis=0), np.take_along_axis(rows, order, 0), 0)
    return blob


@cache
def _normal_scores(count: int) -> Floats:
    return np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])


def grown(
    points: Points, solution: Solution, k: int, rng: np.random.Generator, tol: float = _TOL
) -> Solution:
    """A quick fit with `k` centres, by splitting the clusters of `solution`."""
    while (count := min(k - len(solution.centers), len(solution.centers))) > 0:
        more = (
            moves.growth(points, solution, count, rng).centers(count)
            if count > 1
            else moves.additions(points, solution, 1, 0, rng)
        )
        solution = points.lloyd(more, tol, _MOST_STEPS)
    return solution


class QuickFits:
    """Fits of any K to the first of some rows. Each depends on its K alone, whatever was asked for before."""

    def __init__(self, rows: Floats, weights: Floats | None, seed: Sequence[int]) -> None:
        self._rows, self._weights, self._seed = rows, weights, seed
        self._points: dict[int, Points] = {}
        self._fits: dict[int, Solution] = {}

    def __getitem__(self, k: int) -> Solution:
        if k not in self._fits:
            n_rows = min(len(self._rows), rows_for(k))
            if n_rows not in self._points:
                weights = None if self._weights is None else self._weights[:n_rows]
                self._points[n_rows] = Points(self._rows[:n_rows], weights)
            points = self._points[n_rows]
            start = self[_previous(k)] if k > 1 else None
            if start is None or len(start.labels) != n_rows:
                start = points.lloyd(self._rows[:1] if start is None else start.centers, _TOL, 1)
            self._fits[k] = grown(points, start, k, np.random.default_rng([*self._seed, k]))
        return self._fits[k]


def wider(k: int, steps: int) -> int:
    """The K so many steps past `k`, of which two double it."""
    return round(k * 2 ** (steps / 2))


def _previous(k: int) -> int:
    if k <= _EVERY_K:
        return k - 1
    return max(lower for steps in range(32) if (lower := wider(_EVERY_K, steps)) < k)
