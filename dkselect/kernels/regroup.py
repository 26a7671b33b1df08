"""Hartigan's k-means, for a few heavy points.

Lloyd moves a point only to a nearer centre. Hartigan also counts how both centres would follow it, which
matters when the point is a good part of its cluster: a row of small data, or a whole group taken as a point.
"""

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.sums import distance
from dkselect.kernels.tiles import aligned, padded
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, load, store

# A guard against cycles that rounding could cause: a start settles in a few sweeps.
_MOST_SWEEPS = 20


def regroup(points: Floats, weights: Floats, k: int, starts: NDArray[np.integer]) -> tuple[Floats, float]:
    """Improve each labelling in the (n_starts, n) `starts`, which must use all `k` labels.

    Returns the (k, n_features) centres of the best, and its SSE as a share of the first start's.
    """
    rows = padded(points)
    centers = aligned(len(starts) * k, rows.shape[1])
    sizes, sse = np.zeros(len(centers)), np.zeros((2, len(starts)))
    labels = np.array(starts + k * np.arange(len(starts))[:, None], np.int32)
    _hartigan(rows, np.array(weights, np.float64), labels, centers, sizes, sse)
    best = int(sse[1].argmin())
    return centers[best * k : (best + 1) * k, : points.shape[1]], sse[1, best] / (sse[0, 0] or 1)


@routine
def _join(centers: Floats, sizes: Floats, c: int, rows: Floats, i: int, weight: float) -> None:
    sizes[c] += weight
    for j in range(0, rows.shape[1], SPAN):
        center = load(centers, c, j)
        store(centers, c, j, center + (load(rows, i, j) - center) * (weight / sizes[c]))


@kernel
def _hartigan(
    rows: Floats, weights: Floats, labels: Ints, centers: Floats, sizes: Floats, sse: Floats
) -> None:
    """Each start has its own K rows of `centers`. `sse` takes each start's SSE before and after."""
    k = len(centers) // len(labels)
    for start in range(len(labels)):
        for i in range(len(rows)):
            _join(centers, sizes, np.int64(labels[start, i]), rows, i, weights[i])
        for i in range(len(rows)):
            sse[0, start] += weights[i] * distance(rows, i, centers, np.int64(labels[start, i]))
        sse[1, start] = sse[0, start]
        for _ in range(_MOST_SWEEPS):
            gain = 0.0
            for i in range(len(rows)):
                home = best = np.int64(labels[start, i])
                weight, rest = weights[i], sizes[home] - weights[i]
                if rest < sizes[home] * 1e-9:
                    continue
                saving = cost = distance(rows, i, centers, home) * sizes[home] / rest
                for c in range(start * k, (start + 1) * k):
                    scaled = distance(rows, i, centers, c) * sizes[c]
                    if scaled < cost * (sizes[c] + weight) and c != home:
                        best, cost = np.int64(c), scaled / (sizes[c] + weight)
                if best != home:
                    _join(centers, sizes, home, rows, i, -weight)
                    _join(centers, sizes, best, rows, i, weight)
                    labels[start, i] = best
                    gain += weight * (saving - cost)
            sse[1, start] -= gain
            if gain <= 1e-4 * sse[1, start]:
                break
