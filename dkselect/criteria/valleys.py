"""The valley test: do the rows thin out between neighbouring clusters?"""

from dataclasses import dataclass

import numpy as np

from dkselect.kernels.local import Solution
from dkselect.kernels.types import Floats
from dkselect.kernels.valleys import MARGIN, STEPS, SplitSample, profiles, spanning_tree

# In standard errors. Evenly spread rows, the worst case, are significant about 1 time in 500.
FAINT, SIGNIFICANT, CERTAIN = 1.5, 3.5, 5.0
# A valley must be a tenth lower than its peaks, however many rows vouch for it.
_SHALLOWEST = 0.9
# At the profile's ends, overlapping Gaussians keep half of their density, and an even spread nearly all.
_TAPER = 0.7
# A cluster with fewer rows than this shows no certain valley, however far it lies from the rest.
LEAST_ROWS = 10
# A valley this low, as a share of its peaks, is empty space.
_EMPTY = 0.1
# Windows, in bins: a peak may lie anywhere, and a valley anywhere between the two means.
_PEAK = 3
_STARTS, _WIDTHS = np.array(
    [(start, width) for width in (2, 4, 6, 8) for start in range(MARGIN + 1, MARGIN + STEPS - width)]
).T


@dataclass(frozen=True)
class ValleyTest:
    """The valleys of one model, along a tree that joins neighbouring centres.

    Minor clusters, with under a tenth of an even share of the rows, never link two major ones.
    n_rows: the independent rows in the sample.
    profiles: (n_major - 1, n_bins) of the edges between major clusters.
    scores, levels: of those edges, as `valleys` gives them.
    islands: the number of minor clusters that lie beyond a certain valley.
    """

    k: int
    n_rows: float
    profiles: Floats
    scores: Floats
    levels: Floats
    islands: int

    @property
    def clusters(self) -> int:
        """Those that count: the major ones, and the minor ones that stand apart."""
        return self.groups(-np.inf)

    @property
    def doubtful(self) -> float:
        """The mean score of the valleys that are not certain; infinity if all are."""
        scores = self.scores[self.scores < CERTAIN]
        return float(scores.mean()) if scores.size else np.inf

    @property
    def peaked(self) -> bool:
        """Whether the clusters beside those valleys thin out on their far sides, as even spreads do not."""
        pooled = self.profiles[self.scores < CERTAIN].sum(axis=0)
        folded = pooled + pooled[::-1]
        return bool(folded[:2].sum() < _TAPER * folded[MARGIN - 1 : MARGIN + 1].sum())

    @property
    def apart(self) -> int:
        """The groups with empty space between them."""
        return 1 + int(np.count_nonzero((self.scores >= CERTAIN) & (self.levels < _EMPTY))) + self.islands

    def groups(self, score: float) -> int:
        """The pieces that the tree falls into when cut at every valley of at least this score."""
        return 1 + int(np.count_nonzero(self.scores >= score)) + self.islands


def valley_test(sample: SplitSample, fit: Solution) -> ValleyTest:
    k, labels = len(fit.centers), fit.labels
    sizes = np.bincount(labels, sample.weights, k)
    # No valley beside fewer than four rows is significant.
    major = sizes >= min(max(sizes.sum() / (10 * k), 4), sizes.max())
    tiers = np.where(major, 2, sizes >= LEAST_ROWS).astype(np.int32)
    near_border = fit.distances[1] < 2 * fit.distances[0]
    edges = spanning_tree(fit.centers, tiers, fit.ranks.compress(near_border, axis=1))
    edges = edges[tiers[edges[:, 1]] > 0]
    counts = profiles(sample, labels, fit.centers, edges)
    scores, levels = valleys(counts)
    inner = major[edges[:, 1]]
    islands = int(np.sum(scores[~inner] >= CERTAIN))
    return ValleyTest(k, sizes.sum(), counts[inner], scores[inner], levels[inner], islands)


def valleys(counts: Floats) -> tuple[Floats, Floats]:
    """For each of (n, n_bins) profiles, its most significant valley.

    Returns by how many standard errors it lies below the lower of the peaks on its two sides, and its
    density as a share of that peak's.
    """
    running = np.zeros((len(counts), counts.shape[1] + 1))
    np.cumsum(counts, axis=1, out=running[:, 1:])
    peaks = (running[:, _PEAK:] - running[:, :-_PEAK]) / _PEAK
    left = np.maximum.accumulate(peaks, axis=1)[:, _STARTS - _PEAK]
    right = np.maximum.accumulate(peaks[:, ::-1], axis=1)[:, ::-1][:, _STARTS + _WIDTHS]
    peak = np.minimum(left, right)
    floor = (running[:, _STARTS + _WIDTHS] - running[:, _STARTS] + 0.25) / _WIDTHS
    # The square root of a count has a standard error of 1/2 whatever its size; the 1/4 corrects small ones.
    scores = (np.sqrt(peak) - np.sqrt(floor)) * (2 / np.sqrt(1 / _PEAK + 1 / _WIDTHS))
    scores = np.where(floor > _SHALLOWEST * peak, np.minimum(scores, 0), scores)
    best = np.arange(len(counts)), scores.argmax(axis=1)
    return scores[best], floor[best] / np.maximum(peak[best], floor[best])
