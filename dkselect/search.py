"""Near-best centres for every K, on rows that fit in memory: add a centre, drop a centre, keep the better."""

from collections.abc import Iterator, Sequence

import numpy as np

from dkselect.kernels import Codebook, Points, Solution, regroup
from dkselect.seeding import by_cost
from dkselect.stats import Floats

# Up to this K, every smaller K is solved on the way. Above it, centres come and go several at a time.
_LADDER = 32
_TOL = 1e-4
_MOST_STEPS = 100
_TRIALS = 2
_SHUFFLES = 16
_SMALL = 100


def refine(rows: Floats, weights: Floats | None, centers: Floats, spherical: bool = False) -> Solution:
    """Weighted Lloyd on (n, n_features) rows of the scaled space, from (K, n_features) `centers`."""
    return Points(rows, weights, len(centers), spherical).lloyd(centers, _TOL, _MOST_STEPS)


def climb(
    rows: Floats,
    weights: Floats | None,
    ks: Sequence[int],
    rng: np.random.Generator,
    spherical: bool = False,
    start: Floats | None = None,
) -> dict[int, Solution]:
    """The best solution found for each of `ks`. `start` is one more set of centres to build on."""
    rungs = {1, *ks, *range(1, max((k + 2 for k in ks if k <= _LADDER), default=1))}
    rungs |= {max(ks) + 1} if max(ks) - 1 in rungs else set()
    rungs |= set() if start is None else {len(start)}
    most = max(rungs)
    search = _Search(Points(rows, weights, most + _breath(most), spherical), rng)
    if start is not None:
        search.offer(search.descend(start))
    search.run(sorted(rungs))
    for k in ks:
        search.polish(k)
    return {k: search.best[k] for k in ks}


def _breath(k: int) -> int:
    """How many centres to add and drop at once when improving a solution on its own."""
    return max(2, k // 12)


class _Search:
    def __init__(self, points: Points, rng: np.random.Generator) -> None:
        self.points, self.rng = points, rng
        self.best: dict[int, Solution] = {}
        # The K whose present best has not yet been tried with a centre more, and with a centre less.
        self.to_grow: set[int] = set()
        self.to_shrink: set[int] = set()

    def run(self, rungs: list[int]) -> None:
        """Go up the rungs and down again, for as long as that improves any of them."""
        self.offer(self.descend(self.points.rows[:1]))
        for lower, k in zip(rungs, rungs[1:], strict=False):
            if k > lower + 1:
                self.offer(self.breathe(self.leap(self.best[lower], k)))
            else:
                self.step_up(lower)
        self.regroup_all([k for k in rungs if k <= _LADDER + 1])
        for _ in range(3):
            for k in reversed(rungs):
                if k in self.to_shrink and k - 1 in self.best and k > 2:
                    self.to_shrink.remove(k)
                    self.offer(self.shrink(self.best[k], 1), shrunk=True)
            for k in rungs:
                if k in self.to_grow and k + 1 in self.best:
                    self.step_up(k)

    def regroup_all(self, rungs: list[int]) -> None:
        """Share out the clusters of a finer solution anew, as Lloyd never moves a whole group at once.

        The finest solution is used, and the one after which the SSE levels off most sharply.
        """
        if len(rungs) < 4:
            return
        drops = -np.diff([self.best[k].sse for k in rungs])
        knee = rungs[1 + int(np.argmax(drops[:-1] / np.maximum(drops[1:], drops[0] * 1e-12 + 1e-300)))]
        for k in rungs[1:-1]:
            fine = self.best[knee if k < knee else rungs[-1]]
            if k == knee or not fine.sizes.all():
                continue
            present = Codebook(self.best[k].centers).label(fine.centers)
            starts = self.rng.random((_SHUFFLES, len(present))).argsort(axis=1) % k
            if len(set(present)) < k: continue
            starts[0] = present
            centers, share = regroup(fine.centers, fine.sizes, k, starts)
            if share < 1 - _TOL:
                self.offer(self.descend(centers))

    def polish(self, k: int) -> None:
        """Where clusters are small, single rows can still gain by moving."""
        held = self.best[k]
        if k > 1 and len(held.labels) < _SMALL * k and held.sizes.all():
            self.offer(self.descend(regroup(self.points.rows, self.points.weights, k, held.labels[None])[0]))

    def step_up(self, k: int) -> None:
        self.to_grow.discard(k)
        for centers in self.additions(self.best[k]):
            self.offer(self.descend(centers))

    def offer(self, solution: Solution, shrunk: bool = False) -> None:
        k, held = len(solution.centers), self.best.get(len(solution.centers))
        if held is None or solution.sse < held.sse:
            self.best[k] = solution
        if held is None or solution.sse < held.sse * (1 - 3 * _TOL):
            self.to_grow.add(k)
            self.to_shrink.add(k)

    def descend(self, centers: Floats, tol: float = _TOL) -> Solution:
        return self.points.lloyd(centers, tol, _MOST_STEPS)

    def additions(self, solution: Solution) -> Iterator[Floats]:
        """Starts with one centre more: the most promising clusters split, and a centre on a costly row."""
        halves, gains = self.splits(solution)
        for cluster in np.argsort(-gains)[:_TRIALS]:
            yield _split(solution.centers, halves, cluster[None])
        row = by_cost(self.points.weights * solution.distances[0], 1, self.rng)
        yield np.concatenate([solution.centers, self.points.rows[row]])

    def splits(self, solution: Solution) -> tuple[Floats, Floats]:
        """Each cluster's better bisection of two, both aimed at one of its rows drawn by cost.

        A cut through the centre finds the main axis, where in high dimensions a centre on the row would
        stay alone. A cut halfway to the row peels off the few far rows that the first would miss.
        """
        points = self.points
        lots = points.weights * solution.distances[0] / self.rng.standard_exponential(len(points.rows))
        highest = np.zeros(len(solution.centers))
        np.maximum.at(highest, solution.labels, lots)
        winners = np.flatnonzero(lots == highest[solution.labels])
        toward = solution.centers.copy()
        toward[solution.labels[winners]] = points.rows[winners]
        halves, gains = points.bisect(solution, toward, 0.0, 3)
        peeled, peeled_gains = points.bisect(solution, toward, 0.5, 1)
        halves = np.where((peeled_gains > gains)[:, None], peeled, halves)
        if points.spherical:
            halves /= np.maximum(np.linalg.norm(halves, axis=-1, keepdims=True), 1e-300)
        return halves, np.maximum(gains, peeled_gains)

    def grow(self, solution: Solution, count: int, tol: float) -> Solution:
        halves, gains = self.splits(solution)
        return self.descend(_split(solution.centers, halves, np.argsort(-gains)[:count]), tol)

    def shrink(self, solution: Solution, count: int, tol: float = _TOL) -> Solution:
        """Without the `count` centres whose rows would lose least, sparing each one's nearest neighbour."""
        centers, k = solution.centers, len(solution.centers)
        losses = self.points.weights * (solution.distances[1] - solution.distances[0])
        order = np.argsort(np.bincount(solution.labels, losses, k))
        if count > 1:
            neighbours = Codebook(centers).two_nearest(centers)[2]
            dropped, spared = np.zeros(k, bool), np.zeros(k, bool)
            for cluster in order:
                if not spared[cluster] and not dropped[neighbours[cluster]]:
                    dropped[cluster] = spared[neighbours[cluster]] = True
            order = order[np.argsort(~dropped[order], kind="stable")]
        return self.descend(centers[np.sort(order[count:])], tol)

    def leap(self, solution: Solution, k: int) -> Solution:
        """Reach a much larger K by splitting the best half of the clusters again and again."""
        while (have := len(solution.centers)) < k:
            solution = self.grow(solution, min(k - have, max(1, have // 2)), 30 * _TOL)
        return solution

    def breathe(self, solution: Solution) -> Solution:
        """Add some centres, then drop as many, and take fewer once that stops paying (Fritzke, 2020)."""
        count = _breath(len(solution.centers))
        while count:
            trial = self.shrink(self.grow(solution, count, 10 * _TOL), count, 10 * _TOL)
            if not trial.sse < solution.sse * (1 - 10 * _TOL):
                count //= 2
            solution = min(solution, trial, key=lambda found: found.sse)
        return self.descend(solution.centers)


def _split(centers: Floats, halves: Floats, clusters: np.ndarray) -> Floats:
    grown = np.concatenate([centers, halves[0, clusters]])
    grown[clusters] = halves[1, clusters]
    return grown
