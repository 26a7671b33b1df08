"""Many centres at once: leaps to a much larger K, and breathing, in regions that are fitted side by side."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.types import Each, Floats, Ints
from dkselect.kmeans import moves

# Only a guard: runs on data with no clusters, the slowest, meet their tolerance in a few dozen steps.
MOST_STEPS = 100
# A row meets only the centres of its region. With fewer, borders matter more, and so does Python's overhead.
_CENTERS_PER_REGION, _LEAST_REGIONS = 128, 4
# Rows enough to place the regions.
_ROWS_PER_REGION = 512
# The share of rows, the farthest from their centres, that a border may have cut off from their group.
_ASTRAY = 0.1
# The regions are drawn anew for as long as that saves this share of the SSE.
_AGAIN = 0.1
# From this `tol` on the search is lighter, and breathing must promise to pay.
ROUGH = 5e-3


@dataclass(frozen=True)
class Regions:
    """Parts of the rows, each with a solution of its own. They bid against each other for centres."""

    parts: Sequence[Points]
    solutions: Sequence[Solution]
    each: Each = map

    @classmethod
    def of(cls, points: Points) -> Self:
        """One region, with one centre."""
        return cls([points], [points.lloyd(points.rows[:1], 0.0, 1)])

    @property
    def centers(self) -> Floats:
        return np.concatenate([solution.centers for solution in self.solutions])

    @property
    def k(self) -> int:
        return sum(len(solution.centers) for solution in self.solutions)

    @property
    def sse(self) -> float:
        return sum(solution.sse for solution in self.solutions)

    @property
    def labels(self) -> Ints:
        firsts = np.cumsum([0, *(len(solution.centers) for solution in self.solutions[:-1])])
        return np.concatenate([one.labels + first for one, first in zip(self.solutions, firsts, strict=True)])

    @property
    def distances(self) -> Floats:
        return np.concatenate([solution.distances[0] for solution in self.solutions])

    def promise(self, rng: Generator) -> float:
        """The fall in SSE, before any Lloyd step, if the least useful centres split the worst clusters."""
        count = max(2, self.k // 12)
        offers = (
            self._each(moves.growth, [count] * len(self.parts), rng.spawn(len(self.parts))),
            self._each(moves.pruning),
        )
        gains, losses = (np.sort(np.concatenate([offer.costs for offer in kind]))[:count] for kind in offers)
        return float(np.maximum(-gains[: len(losses)] - losses, 0).sum())

    def leap(self, k: int, rng: Generator, tol: float, max_steps: int = MOST_STEPS) -> Self:
        """Reach a much larger K by doubling the centres again and again."""
        while self.k < k:
            self = self._grown(min(k - self.k, self.k), rng, tol, max_steps)
        return self

    def breathe(self, rng: Generator, tol: float) -> Self:
        """Add some centres, then drop as many, and take fewer once that stops paying (Fritzke, 2020)."""
        # A twelfth at a time is few enough that the centres added do not compete with each other.
        count = max(2, self.k // 12)
        while count:
            larger = self._grown(count, rng, tol, MOST_STEPS)
            trial = larger._traded(larger._each(moves.pruning), count, tol, MOST_STEPS)
            if not trial.sse < self.sse * (1 - 2 * tol):
                # A breath gains less than its added centres do, and half as many would gain half of that.
                count = count // 2 if larger.sse < self.sse * (1 - 10 * tol) else 0
            self = min(self, trial, key=lambda found: found.sse)
        return self

    def _grown(self, count: int, rng: Generator, tol: float, max_steps: int) -> Self:
        offers = self._each(moves.growth, [count] * len(self.parts), rng.spawn(len(self.parts)))
        return self._traded(offers, count, tol, max_steps)

    def _traded(self, offers: Sequence[moves.Offer], count: int, tol: float, max_steps: int) -> Self:
        """After the `count` best of all regions' moves, and Lloyd."""
        owners = np.repeat(np.arange(len(offers)), [len(offer.costs) for offer in offers])
        won = np.argsort(np.concatenate([offer.costs for offer in offers]), kind="stable")[:count]

        def settle(points: Points, solution: Solution, offer: moves.Offer, share: int) -> Solution:
            return points.lloyd(offer.centers(share), tol, max_steps) if share else solution

        return replace(
            self, solutions=self._each(settle, offers, np.bincount(owners[won], None, len(offers)))
        )

    def _each(self, step: Callable[..., Any], *more: Iterable[Any]) -> list[Any]:
        return list(
            self.each(lambda row: step(*row), list(zip(self.parts, self.solutions, *more, strict=True)))
        )


def spread(
    rows: Floats,
    weights: Floats,
    ks: Sequence[int],
    spherical: bool,
    rng: Generator,
    tol: float,
    each: Each,
    start: Floats | None,
) -> dict[int, tuple[Floats, Ints]]:
    """For each of `ks`, the centres and labels of a good solution. `rows` are in random order.

    The time grows with the rows, but hardly with K. `start` is a set of centres to build on, if not too many.
    """

    labels = np.empty(len(rows), np.int32)

    def divided(centers: Floats, astray: NDArray[np.intp]) -> tuple[Regions, NDArray[np.intp]]:
        """Neighbouring clusters, whole, make up a region. Also gives the rows' numbers, region by region.

        The rows that may be `astray` first look for their nearest among all the centres.
        """
        codebook = Codebook(centers)
        labels[astray] = np.concatenate(
            list(each(lambda some: codebook.label(rows[some]), np.array_split(astray, 8)))
        )
        homes: Ints = np.arange(len(centers), dtype=np.int32)
        if n_regions < len(centers):
            homes = _coarse(
                centers, np.bincount(labels, None, len(centers)).astype(float) + 1e-3, n_regions, rng
            ).labels
        # Centres without rows join the first row's region.
        homes = np.where(np.bincount(homes[labels], None, n_regions)[homes] > 0, homes, homes[labels[0]])
        places = homes[labels]
        members = np.split(
            np.argsort(places.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(places))
        )
        members = [numbers for numbers in members if len(numbers)]

        def settle(numbers: NDArray[np.intp]) -> tuple[Points, Solution]:
            points = Points(rows[numbers], weights[numbers], spherical)
            return points, points.lloyd(centers[homes == homes[labels[numbers[0]]]], tol, MOST_STEPS)

        parts, solutions = zip(*each(settle, members), strict=True)
        return Regions(parts, solutions, each), np.concatenate(members)

    n_regions = max(_LEAST_REGIONS, ks[-1] // _CENTERS_PER_REGION)
    if start is None or len(start) > ks[0]:
        head = slice(_ROWS_PER_REGION * n_regions)
        start = _coarse(rows[head], weights[head], min(n_regions, ks[0]), rng).centers
    regions, numbers = divided(start, np.arange(len(rows)))
    found = {}
    for k in ks:
        leaps = k > 1.1 * regions.k or k == ks[0]
        regions = regions.leap(k, rng, 10 * tol if leaps else tol)
        labels[numbers] = regions.labels
        while leaps and (tol < ROUGH or regions.promise(rng) > tol * regions.sse):
            before, distances = regions.sse, regions.distances
            regions, numbers = divided(
                regions.centers, numbers[distances >= np.quantile(distances, 1 - _ASTRAY)]
            )
            regions = regions.breathe(rng, tol)
            labels[numbers], leaps = regions.labels, regions.sse < before * (1 - _AGAIN)
        found[k] = centers, filled = regions.centers, labels.copy()
        # An empty cluster takes one of the farthest rows now, as later that would cost two passes.
        if len(empty := np.flatnonzero(np.bincount(labels, None, k) == 0)):
            far = numbers[np.argsort(-regions.distances, kind="stable")[: len(empty)]]
            centers[empty], filled[far] = rows[far], empty
    return found


def _coarse(rows: Floats, weights: Floats, k: int, rng: Generator) -> Solution:
    return Regions.of(Points(rows, weights)).leap(k, rng, 1e-2).solutions[0]
