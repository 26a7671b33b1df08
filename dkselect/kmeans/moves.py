"""The moves of the search: from a solution to (K, n_features) centres that may lead to a better one."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.regroup import regroup
from dkselect.kernels.types import Floats
from dkselect.kmeans.seeding import by_cost

# With more rows than this in a cluster, moving one of them shifts its centre too little to matter.
_SMALL_CLUSTER = 40
# Rows are moved one at a time, which with more clusters would take longer than the rest of the search.
_MOST_TO_TRANSFER = 64


def additions(
    points: Points, solution: Solution, n_splits: int, n_rows: int, rng: Generator
) -> Iterator[Floats]:
    """One centre more: each of the most promising clusters split, or a centre on a row drawn by cost."""
    halves, gains = _bisections(points, solution, rng)
    for cluster in np.argsort(-gains)[:n_splits]:
        yield _split(solution.centers, halves, cluster[None])
    for row in by_cost(points.weights * solution.distances[0], n_rows, rng) if n_rows else ():
        yield np.concatenate([solution.centers, points.rows[row, None]])


def grown(points: Points, solution: Solution, count: int, rng: Generator) -> Floats:
    """`count` centres more, by splitting the most promising clusters.

    A split may only peel one group off a cluster that holds many. So a cluster also bids for further centres,
    on rows drawn by cost, and each bid falls with the share of its SSE that the earlier ones would save.
    """
    halves, gains = _bisections(points, solution, rng)
    costs = points.weights * solution.distances[0]
    lots = costs / rng.standard_exponential(len(costs))
    # By cluster, and within one by falling lot.
    order = np.argsort(solution.labels - lots / (2 * lots.max() or 1))
    clusters = solution.labels[order]
    turns = np.arange(len(order)) - clusters.searchsorted(clusters)
    shares = gains / np.maximum(np.bincount(solution.labels, costs, len(gains)), 1e-300)
    bids = gains[clusters] * np.maximum(1 - turns * shares[clusters], 0) ** 2 * np.where(turns, 0.5, 1)
    won = np.argpartition(-bids, count - 1)[:count] if count < len(bids) else np.arange(count) % len(bids)
    first = turns[won] == 0
    split = _split(solution.centers, halves, clusters[won[first]])
    return np.concatenate([split, points.rows[order[won[~first]]]])


def removals(points: Points, solution: Solution, count: int) -> Iterator[Floats]:
    """One centre less: each of the `count` least useful in turn."""
    for cluster in _by_usefulness(points, solution)[:count]:
        yield np.delete(solution.centers, cluster, axis=0)


def shrunk(points: Points, solution: Solution, count: int) -> Floats:
    """Without the `count` least useful centres. Two that make each other useless are not both dropped."""
    centers, order = solution.centers, _by_usefulness(points, solution)
    neighbours = Codebook(centers).two_nearest(centers)[2]
    dropped, spared = np.zeros((2, len(centers)), bool)
    for cluster in order:
        if not spared[cluster] and not dropped[neighbours[cluster]]:
            dropped[cluster] = spared[neighbours[cluster]] = True
    return np.delete(centers, order[np.argsort(~dropped[order], kind="stable")[:count]], axis=0)


def swap(points: Points, solution: Solution, rng: Generator) -> Floats:
    """A random centre moved to a row drawn by cost."""
    centers = solution.centers.copy()
    centers[rng.integers(len(centers))] = points.rows[by_cost(points.weights * solution.distances[0], 1, rng)]
    return centers


def transfers(points: Points, solution: Solution) -> Iterator[Floats]:
    """Single rows moved between small clusters, where that pays."""
    k = len(solution.centers)
    if 1 < k <= _MOST_TO_TRANSFER and len(solution.labels) < _SMALL_CLUSTER * k and solution.sizes.all():
        centers, share = regroup(points.rows, points.weights, k, solution.labels[None])
        if share < 1 - 1e-4:
            yield centers


def regroupings(solutions: Sequence[Solution], count: int, rng: Generator) -> Iterator[Floats]:
    """The clusters of a finer solution shared out anew, since Lloyd never moves a whole group at once.

    `solutions` are by rising K. The finer one is that after which the SSE levels off most, or else the last.
    """
    if len(solutions) < 4 or not count:
        return
    drops = -np.diff([solution.sse for solution in solutions])
    knee = 1 + int(np.argmax(drops[:-1] / np.maximum(drops[1:], drops[0] * 1e-12 + 1e-300)))
    for place, solution in enumerate(solutions[1:-1], 1):
        fine, k = solutions[knee if place < knee else -1], len(solution.centers)
        present = Codebook(solution.centers).label(fine.centers)
        if place != knee and fine.sizes.all() and len(set(present)) == k:
            starts = rng.random((count, len(present))).argsort(axis=1) % k
            starts[0] = present
            centers, share = regroup(fine.centers, fine.sizes, k, starts)
            if share < 1 - 1e-4:
                yield centers


def _bisections(points: Points, solution: Solution, rng: Generator) -> tuple[Floats, Floats]:
    """Each cluster's better bisection of two, both aimed at one of its rows drawn by cost.

    A cut through the centre finds the main axis, where in high dimensions a centre on the row would stay
    alone. A cut halfway to the row peels off the few far rows that the first would miss.
    """
    labels = solution.labels
    lots = points.weights * solution.distances[0] / rng.standard_exponential(len(labels))
    highest = np.zeros(len(solution.centers))
    np.maximum.at(highest, labels, lots)
    winners = np.flatnonzero(lots == highest[labels])
    toward = solution.centers.copy()
    toward[labels[winners]] = points.rows[winners]
    halves, gains = points.bisect(solution, toward, reach=0.0, rounds=3)
    peeled, peeled_gains = points.bisect(solution, toward, reach=0.5, rounds=1)
    return np.where((peeled_gains > gains)[:, None], peeled, halves), np.maximum(gains, peeled_gains)


def _split(centers: Floats, halves: Floats, clusters: NDArray[np.integer]) -> Floats:
    more = np.concatenate([centers, halves[0, clusters]])
    more[clusters] = halves[1, clusters]
    return more


def _by_usefulness(points: Points, solution: Solution) -> NDArray[np.intp]:
    """The centres, first those whose rows would lose least by going to their next nearest."""
    losses = points.weights * (solution.distances[1] - solution.distances[0])
    return np.argsort(np.bincount(solution.labels, losses, len(solution.centers)))
