"""The moves of the search: from a solution to (K, n_features) centres, or several, that may do better."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.regroup import regroup
from dkselect.kernels.types import Floats
from dkselect.kmeans.seeding import by_cost

# With more rows than this in a cluster, moving one of them shifts its centre too little to matter.
_SMALL_CLUSTER = 40
# Rows are moved one at a time, which with more clusters would take longer than the rest of the search.
_MOST_TO_TRANSFER = 64


class Offer(NamedTuple):
    """Moves of one kind, best first: what each would add to the SSE, and the centres after the first few."""

    costs: Floats
    centers: Callable[[int], Floats]


def additions(points: Points, solution: Solution, n_splits: int, n_rows: int, rng: Generator) -> Floats:
    """One centre more: each of the most promising clusters split, or a centre on a row drawn by cost."""
    halves, gains = _bisections(points, solution, rng)
    clusters, rows = np.argsort(-gains)[:n_splits], _costly_rows(points, solution, n_rows, rng)
    starts = np.empty((len(clusters) + len(rows), len(gains) + 1, points.n_features))
    starts[:, :-1] = solution.centers
    starts[: len(clusters), -1], starts[len(clusters) :, -1] = halves[0, clusters], rows
    starts[np.arange(len(clusters)), clusters] = halves[1, clusters]
    return starts


def growth(points: Points, solution: Solution, most: int, rng: Generator) -> Offer:
    """Up to `most` centres more, by splitting the most promising clusters.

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
    best = np.argpartition(-bids, most - 1)[:most] if most < len(bids) else np.arange(len(bids))
    best = best[np.argsort(-bids[best], kind="stable")]

    def centers(count: int) -> Floats:
        won = np.resize(best, count)
        first = (turns[won] == 0) & (np.arange(count) < len(best))
        split = clusters[won[first]]
        more = np.concatenate([solution.centers, halves[0, split], points.rows[order[won[~first]]]])
        more[split] = halves[1, split]
        return more

    return Offer(np.pad(-bids[best], (0, most - len(best)), constant_values=np.inf), centers)


def removals(points: Points, solution: Solution, count: int) -> Floats:
    """One centre less: each of the `count` least useful in turn."""
    dropped, places = np.argsort(_losses(points, solution))[:count], np.arange(len(solution.centers) - 1)
    return solution.centers[places + (places >= dropped[:, None])]


def pruning(points: Points, solution: Solution) -> Offer:
    """Fewer centres, the least useful dropped first. Two that make each other useless do not both go."""
    centers, losses = solution.centers, _losses(points, solution)
    order, neighbours = np.argsort(losses).tolist(), Codebook(centers).two_nearest(centers)[2].tolist()
    dropped: set[int] = set()
    spared: set[int] = set()
    for cluster in order:
        if cluster not in spared and neighbours[cluster] not in dropped:
            dropped.add(cluster)
            spared.add(neighbours[cluster])
    order.sort(key=lambda cluster: cluster not in dropped)
    losses[order[len(dropped) :]] = np.inf
    return Offer(losses[order[:-1]], lambda count: np.delete(centers, order[:count], axis=0))


def swaps(points: Points, solution: Solution, count: int, rng: Generator) -> Floats:
    """Each with a random centre moved to a row drawn by cost."""
    rows = _costly_rows(points, solution, count, rng)
    starts = solution.centers[None].repeat(len(rows), axis=0)
    starts[np.arange(len(rows)), rng.integers(len(solution.centers), size=len(rows))] = rows
    return starts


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
        present = ((fine.centers[:, None] - solution.centers) ** 2).sum(axis=2).argmin(axis=1)
        if place != knee and fine.sizes.all() and len(set(present)) == k:
            starts = rng.random((count, len(present))).argsort(axis=1) % k
            starts[0] = present
            centers, share = regroup(fine.centers, fine.sizes, k, starts)
            if share < 1 - 1e-4:
                yield centers


def _bisections(points: Points, solution: Solution, rng: Generator) -> tuple[Floats, Floats]:
    return points.bisect(solution, rng.bit_generator.random_raw())


def _costly_rows(points: Points, solution: Solution, count: int, rng: Generator) -> Floats:
    return points.rows[by_cost(points.weights * solution.distances[0], count, rng) if count else slice(0)]


def _losses(points: Points, solution: Solution) -> Floats:
    """For each centre, what its rows would lose by going to their next nearest."""
    losses = points.weights * (solution.distances[1] - solution.distances[0])
    return np.bincount(solution.labels, losses, len(solution.centers)).astype(float)
