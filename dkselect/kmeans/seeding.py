"""Centres drawn from rows in memory: by cost, by k-means++ and by k-means||."""

import math

import numpy as np

from dkselect.features.space import Space
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.types import Floats


def by_cost(costs: Floats, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct positions, drawn in proportion to `costs`."""
    running = np.cumsum(costs)
    return np.unique(running.searchsorted(rng.random(count) * running[-1], "right").clip(max=len(costs) - 1))


def kmeans_plus_plus(rows: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): each centre is the best of a few drawn by cost."""
    centred = rows - np.average(rows, axis=0, weights=weights)
    lengths = np.einsum("ij,ij->i", centred, centred)
    chosen: list[int] = []
    nearest = np.full(len(rows), np.inf)
    for _ in range(k):
        drawn = by_cost(weights * nearest, 2 + int(math.log(k)), rng) if chosen else by_cost(weights, 1, rng)
        rough = lengths[drawn, None] - 2 * centred[drawn] @ centred.T + lengths
        chosen.append(drawn[np.argmin(np.minimum(rough, nearest) @ weights)])
        nearest = np.minimum(nearest, Codebook(rows[chosen[-1], None]).assign(rows)[1])
    return rows[chosen]


def kmeans_parallel(
    rows: Floats, weights: Floats, space: Space, count: int, rng: np.random.Generator
) -> tuple[Codebook, Floats, float]:
    """About `count` candidates by k-means||; the weight nearest to each, and the total cost."""
    chosen = by_cost(weights, 1, rng)
    while True:
        codebook = space.codebook(space.as_centers(rows[chosen]))
        labels, distances = codebook.assign(rows)
        costs = weights * distances
        costs[chosen] = 0
        if len(chosen) >= count or not costs.any():
            return codebook, np.bincount(labels, weights, len(chosen)).astype(float), float(costs.sum())
        chosen = np.union1d(chosen, by_cost(costs, min(len(chosen), count - len(chosen)) + 2, rng))
