"""Rows drawn by their importance, as in k-means||; and whether a uniform summary will do instead."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkselect.core.blocks import Block
from dkselect.core.stats import Sample, rounded
from dkselect.features.space import Space
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.scan import uniforms
from dkselect.kernels.types import Floats
from dkselect.kmeans.scan import CANDIDATES, WEIGHTED, Scan, key_of
from dkselect.kmeans.seeding import kmeans_parallel
from dkselect.passes.dataset import Dataset
from dkselect.passes.held import Held

# A round costs a pass. Each takes in another order of far rows, and real data has at most two or three.
_MOST_ROUNDS = 4
# Rows enough to choose candidates from, for each of them.
_ROWS_PER_CANDIDATE = 128
# Where the rows' costs vary more, a uniform draw is worth less than this share of its rows.
_LEAST_EFFECTIVE = 1 / 16
# The share of the SSE that rows which the summary lacks may hold: at worst before a pass, and as found in
# one.
_MAY_HIDE, _MAY_MISS = 1e-2, 1e-3
# In standard errors.
_SURPRISE = 5


@dataclass(frozen=True)
class _Round:
    """A round of k-means||: the rows drawn, and the weight of all the rows nearest to each candidate."""

    sample: Sample
    sizes: Floats

    def __add__(self, other: "_Round") -> "_Round":
        return _Round(self.sample + other.sample, self.sizes + other.sizes)


def summarise(data: Dataset | Held, scan: Scan, space: Space, count: int, size: int, seed: int) -> Block:
    """About `size` weighted rows, on which every choice of centres costs about what it costs on `data`.

    Rows are drawn by their squared distance to `count` candidates, so that none that is far away is missed;
    by the smallness of their candidate's cluster; and uniformly. If far rows that no candidate covers crowd
    the others out, candidates are taken from them for another round.
    """
    sample, weight = scan.sample, scan.moments.weight
    for number in range(_MOST_ROUNDS):
        weights = sample.represented
        rng = np.random.default_rng([seed, CANDIDATES, number])
        codebook, sizes, cost = kmeans_parallel(sample.rows, weights, space, count, rng)
        by_size = (1 / weight + 1 / (len(sizes) * np.maximum(sizes, weights.min()))) / 3
        by_cost = 1 / (3 * max(cost, _least_cost(scan, space)))
        key = key_of(seed, WEIGHTED, number, size)
        step = partial(_oversample_block, codebook, rounded(by_size, 20), rounded(by_cost, 20), key, size)
        drawn = data.reduce("Seeding", step, size * sample.rows[0].nbytes // 2)
        sample = drawn.sample.shuffled()
        if sample.threshold >= size:
            break
    # Each candidate's cluster is given its true weight, which removes the luck of the draw between them.
    labels, weights = codebook.label(sample.rows), sample.represented
    weights *= drawn.sizes[labels] / np.bincount(labels, weights)[labels]
    return Block(sample.rows, 0, rounded(weights, 24))


def has_long_tails(summary: Held, scan: Scan, space: Space, count: int, seed: int) -> bool:
    """Whether a few rows hold much of the cost or the weight, or lie far beyond all those of a uniform
    `summary`.
    """
    head, moments = slice(_ROWS_PER_CANDIDATE * count), scan.moments
    rng = np.random.default_rng([seed, CANDIDATES])
    codebook = kmeans_parallel(scan.sample.rows[head], scan.sample.weights[head], space, count, rng)[0]
    unit = 1 / _least_cost(scan, space)
    (cost, squares), seen = _costs(summary, codebook, unit).sum(axis=1), summary.reduce("", space.moments)
    beyond = space.scale(np.maximum(moments.high - seen.high, seen.low - moments.low)).max()
    # So many rows may lie there that each of the summary's stands for.
    hidden = beyond**2 * unit * moments.weight / summary.n_rows
    return bool(
        cost**2 < _LEAST_EFFECTIVE * summary.n_rows * squares
        or hidden > _MAY_HIDE * cost
        or abs(seen.weight / moments.weight - 1) > 10 / np.sqrt(summary.n_rows)
    )


def missed_rows(summary: Held, scan: Scan, space: Space, centers: Floats, cluster_sse: Floats) -> bool:
    """Whether any cluster's SSE on all rows is far above what the `summary` led one to expect."""
    unit = 1 / _least_cost(scan, space)
    (expected, squares), found = _costs(summary, space.codebook(centers), unit), cluster_sse * unit
    allowed = np.maximum(_SURPRISE * np.sqrt(squares), max(1, _MAY_MISS * found.sum()))
    return bool((found - expected > allowed).any())


def farthest(data: Dataset | Held, codebook: Codebook, count: int) -> Sample:
    """One pass for up to `count` rows that lie on no centre, the farthest first."""
    return data.reduce("Reseeding", partial(_farthest_block, codebook, count)).shuffled()


def _least_cost(scan: Scan, space: Space) -> float:
    """A floor for the cost, in case the sample's few distinct rows are all candidates."""
    return max(float(space.scale(space.scale(scan.moments.scatter)).sum()) * 1e-18, 1e-300)


def _costs(summary: Held, codebook: Codebook, unit: float) -> Floats:
    """(2, K) for each centre, the sum of its rows' costs in this `unit`, and the sum of their squares."""

    def step(block: Block) -> Floats:
        labels, costs = codebook.assign(block.rows)
        costs *= unit if block.weights is None else block.weights * unit
        return np.array([np.bincount(labels, values, len(codebook)) for values in (costs, costs * costs)])

    return summary.reduce("", step)


def _draw(block: Block, keys: Floats, scores: Floats | None, threshold: float, most: int) -> Sample:
    """Rows with a NaN key, and rows of no weight, are never drawn."""
    inside = keys < threshold
    chosen = np.flatnonzero(inside if block.weights is None else inside & (block.weights > 0))
    if len(chosen) > most + 1:
        chosen = chosen[np.argpartition(keys[chosen], most)[: most + 1]]
    ones = np.ones(len(chosen))
    scores, weights = (ones if values is None else values[chosen] for values in (scores, block.weights))
    return Sample(block.rows[chosen], keys[chosen], scores, weights, threshold, most).cut()


@np.errstate(all="ignore")
def _oversample_block(
    codebook: Codebook, by_size: Floats, by_cost: float, key: int, size: int, block: Block
) -> _Round:
    labels, scores = codebook.assign(block.rows)
    # Invalid rows go to the first place, and have NaN for a score.
    places = np.add(labels, 1, dtype=np.intp)
    scores *= by_cost
    scores += np.append(0, by_size).take(places)
    if block.weights is not None:
        scores *= block.weights
    keys = uniforms(key, block.numbers, len(labels))
    keys /= scores
    sizes = np.bincount(places, block.weights, len(by_size) + 1)[1:].astype(float)
    return _Round(_draw(block, keys, scores, size, 2 * size), sizes)


def _farthest_block(codebook: Codebook, count: int, block: Block) -> Sample:
    # The slight jitter breaks ties between equally far rows, which `Sample` would otherwise drop together.
    jitter = 1 + uniforms(0, block.numbers, len(block.rows)) * 1e-7
    return _draw(block, -codebook.assign(block.rows)[1] * jitter, None, 0.0, count)
