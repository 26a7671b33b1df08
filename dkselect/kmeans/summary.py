"""From all the rows to a few thousand that stand for them: the scan, and the weighted summary."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.core.raster import Raster
from dkselect.core.stats import Moments, Sample, rounded
from dkselect.errors import DataError
from dkselect.features.space import Space
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.scan import uniforms
from dkselect.kernels.types import Floats
from dkselect.kmeans.seeding import kmeans_parallel
from dkselect.passes.dataset import Dataset

# Each purpose draws from a random stream of its own.
_UNIFORM, _CANDIDATES, _SUMMARY = range(3)
# A round costs a pass. Each takes in another order of far rows, and real data has at most two or three.
_MOST_ROUNDS = 4


@dataclass(frozen=True)
class Scan:
    """The data's statistics, and a uniform sample of its valid rows.

    pixels: of a map, what `Raster.pick` gave for each block; for all as one, once the scan is done.
    """

    moments: Moments
    sample: Sample
    pixels: list[list[NDArray[Any]]]

    def __add__(self, other: "Scan") -> "Scan":
        return Scan(self.moments + other.moments, self.sample + other.sample, self.pixels + other.pixels)


@dataclass(frozen=True)
class Summary:
    """(m, n_features) rows as they were read, and the (m,) weight of the data that each stands for."""

    rows: Floats
    weights: Floats


@dataclass(frozen=True)
class _Round:
    """A round of k-means||: the rows drawn, and the weight of all the rows nearest to each candidate."""

    sample: Sample
    sizes: Floats

    def __add__(self, other: "_Round") -> "_Round":
        return _Round(self.sample + other.sample, self.sizes + other.sizes)


def sample_size(k: int, n_features: int) -> int:
    """Rows in the uniform sample and in the summary: 16,384, or 64 a cluster, or fewer if rows are long."""
    return max(min(16384, max(4096, 2**22 // n_features)), min(64 * k, max(8 * k, 2**24 // n_features)))


def scan(data: Dataset, size: int, space: Space, seed: int) -> Scan:
    """One pass, or two if so few rows are valid that the first sample falls short."""
    key, n_rows = _key(seed, _UNIFORM), data.source.n_rows
    sample_bytes = size * data.source.schema.n_features * data.source.dtype.itemsize
    raster = data.source.raster() if size else None
    while True:
        step = partial(_scan_block, space, raster, key, 1.5 * size / max(1, n_rows), size)
        found = data.reduce("Scanning", step, sample_bytes // 4)
        n_weighted = found.moments.n_weighted
        if n_rows == n_weighted or len(found.sample.keys) >= min(n_weighted, size // 3):
            pixels = [list(map(np.concatenate, zip(*found.pixels, strict=True)))] if raster else []
            return Scan(found.moments, found.sample.shuffled(), pixels)
        n_rows = n_weighted


def summarise(data: Dataset, found: Scan, space: Space, k: int, seed: int) -> Summary:
    """A weighted sample on which every choice of up to `k` centres costs about what it costs on the data.

    Rows are drawn by their squared distance to a set of candidates, as in k-means||, so that none that is
    far away is missed; by the smallness of their candidate's cluster; and uniformly. If far rows that no
    candidate covers crowd the others out, candidates are taken from them for another round.
    """
    sample = found.sample
    size, weight = sample.most, found.moments.weight
    if len(sample.keys) == found.moments.n_weighted:
        return Summary(sample.rows, sample.weights)
    # A floor for the cost, in case the sample's few distinct rows are all candidates.
    least_cost = max(float(space.scale(space.scale(found.moments.scatter)).sum()) * 1e-18, 1e-300)
    for number in range(_MOST_ROUNDS):
        weights = sample.represented
        rng = np.random.default_rng([seed, _CANDIDATES, number])
        codebook, sizes, cost = kmeans_parallel(sample.rows, weights, space, k + min(k, 16), rng)
        by_size = (1 / weight + 1 / (len(sizes) * np.maximum(sizes, weights.min()))) / 3
        by_cost = 1 / (3 * max(cost, least_cost))
        key = _key(seed, _SUMMARY, number)
        step = partial(_oversample_block, codebook, rounded(by_size, 20), rounded(by_cost, 20), key, size)
        drawn = data.reduce("Seeding", step, sample.rows.nbytes // 2)
        sample = drawn.sample.shuffled()
        if sample.threshold >= size:
            break
    # Each candidate's cluster is given its true weight, which removes the luck of the draw between them.
    labels, weights = codebook.label(sample.rows), sample.represented
    weights *= drawn.sizes[labels] / np.bincount(labels, weights)[labels]
    return Summary(sample.rows, rounded(weights, 24))


def farthest(data: Dataset, codebook: Codebook, count: int) -> Sample:
    """One pass for up to `count` rows that lie on no centre, the farthest first."""
    return data.reduce("Reseeding", partial(_farthest_block, codebook, count)).shuffled()


def _key(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence([seed, *purpose]).generate_state(1, np.uint64)[0] >> 1)


def _draw(block: Block, keys: Floats, scores: Floats | None, threshold: float, most: int) -> Sample:
    """Rows with a NaN key, and rows of no weight, are never drawn."""
    inside = keys < threshold
    chosen = np.flatnonzero(inside if block.weights is None else inside & (block.weights > 0))
    if len(chosen) > most + 1:
        chosen = chosen[np.argpartition(keys[chosen], most)[: most + 1]]
    ones = np.ones(len(chosen))
    scores, weights = (ones if values is None else values[chosen] for values in (scores, block.weights))
    return Sample(block.rows[chosen], keys[chosen], scores, weights, threshold, most).cut()


def _scan_block(
    space: Space, raster: Raster | None, key: int, threshold: float, most: int, block: Block
) -> Scan:
    rows = block.rows
    if block.weights is not None:
        _check_weights(block)
    found = space.moments(block)
    keys = uniforms(key, block.numbers, len(rows)) if most else np.empty(0)
    if most and found.n_valid < len(rows):
        drawn = np.flatnonzero(keys < threshold)
        keys[drawn[~space.valid(rows[drawn])]] = np.nan
    sample = _draw(block if most else Block(rows[:0], 0), keys, None, threshold, most)
    return Scan(found, sample, [list(raster.pick(block))] if raster else [])


def _check_weights(block: Block) -> None:
    """A row that is skipped anyway may lack its weight."""
    assert block.weights is not None
    unusable = np.flatnonzero(~np.isfinite(block.weights) | (block.weights < 0))
    wrong = unusable[np.isfinite(block.rows[unusable]).all(axis=1) | (block.weights[unusable] < 0)]
    if len(wrong):
        number = block.numbers + wrong[0] if isinstance(block.numbers, int) else block.numbers[wrong[0]]
        raise DataError(
            f"Row {number:,} (counting from 0) has the weight {block.weights[wrong[0]]:g}. "
            "Weights must be finite and not negative."
        )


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
