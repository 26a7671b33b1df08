"""Near-best centres for every K, on rows that fit in memory: add a centre, drop a centre, keep the better."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dkselect.features.space import Space
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.types import Floats
from dkselect.kmeans import moves
from dkselect.kmeans.seeding import by_cost

# Up to this K, every smaller K is solved on the way, at a cost that grows as K squared. Above it, centres
# come and go several at a time.
_LADDER = 32
# A summary knows the SSE to about a thousandth, so a gain of a tenth of that says nothing about the data.
_TOL = 1e-4
# Only a guard: runs on data with no clusters, the slowest, meet `_TOL` in a few dozen steps.
_MOST_STEPS = 100
# Enough that a border between clusters cuts few atoms, and few enough that a trial costs a thirtieth of one
# on the summary.
_ATOMS_PER_CENTER = 24


class _Effort(NamedTuple):
    """How many starts of each kind are tried from a solution, and the most rounds down the ladder and up."""

    splits: int
    rows: int
    drops: int
    swaps: int
    shuffles: int
    rounds: int


# Trials on atoms are cheap, so they get every kind of start. Trials on rows mend what atoms blur.
_ON_ATOMS = _Effort(splits=2, rows=2, drops=3, swaps=4, shuffles=16, rounds=3)
_ON_ROWS = _Effort(splits=2, rows=1, drops=1, swaps=0, shuffles=16, rounds=2)
# On small data the search is nearly all of a sweep's time, so it tries about half as much.
_QUICK_ON_ATOMS = _Effort(splits=2, rows=1, drops=2, swaps=1, shuffles=16, rounds=2)
_QUICK_AFTER_ATOMS = _Effort(splits=1, rows=0, drops=1, swaps=0, shuffles=0, rounds=1)


def refine(rows: Floats, weights: Floats | None, centers: Floats, space: Space) -> Solution:
    """Weighted Lloyd on (n, n_features) rows of the scaled space, from (K, n_features) `centers`."""
    return space.points(rows, weights, len(centers)).lloyd(centers, _TOL, _MOST_STEPS)


def climb(
    rows: Floats,
    weights: Floats | None,
    ks: Sequence[int],
    rng: np.random.Generator,
    space: Space,
    start: Floats | None = None,
    thorough: bool = False,
) -> dict[int, Solution]:
    """The best solution found for each of `ks`. `start` is one more set of centres to build on.

    Many rows are first merged into atoms, a few for each centre, on which many more starts can be afforded.
    """
    rungs = _rungs(ks, start)
    n_atoms = _ATOMS_PER_CENTER * max(rungs[-1], 16)
    # With fewer rows to an atom, making the atoms costs more than they save.
    coarse = len(rows) >= 5 * n_atoms
    points = space.points(rows, weights, 2 * rungs[-1] + coarse * n_atoms + 2)
    ladder = _Ladder(points, _QUICK_AFTER_ATOMS if coarse and not thorough else _ON_ROWS, rng)
    if start is not None:
        ladder.offer(start)
    if coarse:
        atoms = _Ladder(ladder.atoms(rungs[-1], n_atoms), _ON_ATOMS if thorough else _QUICK_ON_ATOMS, rng)
        atoms.solve(rungs)
        for k in rungs:
            ladder.offer(atoms.best[k].centers)
    ladder.solve(rungs)
    return {k: ladder.best[k] for k in ks}


def _rungs(ks: Sequence[int], start: Floats | None) -> list[int]:
    """The K to solve. A few more than asked let the largest be reached from above as well."""
    top = max((k for k in ks if k <= _LADDER), default=-2)
    rungs = {1, *ks, *range(1, top + 3)}
    if ks[-1] - 1 in rungs:
        rungs.add(ks[-1] + 1)
    return sorted(rungs if start is None else {*rungs, len(start)})


class _Ladder:
    """The best solution so far for each K, each a source of starts for its neighbours."""

    def __init__(self, points: Points, effort: _Effort, rng: np.random.Generator) -> None:
        self.points, self.effort, self.rng = points, effort, rng
        self.best: dict[int, Solution] = {}
        # The K whose present best has not yet been tried with a centre more, and with a centre less.
        self._to_grow: set[int] = set()
        self._to_shrink: set[int] = set()
        self.offer(points.rows[:1])

    def offer(self, *starts: Floats) -> None:
        """Run Lloyd from each start, and keep what beats the best of its K."""
        for centers in starts:
            k = len(centers)
            bar = self.best[k].sse * (1 - _TOL) if k in self.best else np.inf
            solution = self.points.lloyd(centers, _TOL, _MOST_STEPS, bar)
            if solution.sse < bar:
                self.best[k] = solution
            # A gain of a few tolerances is the same solution, a little better settled.
            if solution.sse < bar * (1 - 3 * _TOL):
                self._to_grow.add(k)
                self._to_shrink.add(k)

    def solve(self, rungs: list[int]) -> None:
        """Go up the rungs and down again, for as long as that improves any of them."""
        best, points, rng = self.best, self.points, self.rng
        for lower, k in pairwise(rungs):
            if k == lower + 1:
                self._step_up(lower)
            else:
                self.offer(self._breathe(best.get(k) or self._leap(best[lower], k)).centers)
        small = [best[k] for k in rungs if k <= _LADDER + 2]
        self.offer(*moves.regroupings(small, self.effort.shuffles, rng))
        for k in rungs[1:]:
            for _ in range(self.effort.swaps):
                self.offer(moves.swap(points, best[k], rng))
            self.offer(*moves.transfers(points, best[k]))
        for _ in range(self.effort.rounds):
            for k in reversed(rungs):
                if k in self._to_shrink and k - 1 in best and k > 2:
                    self._to_shrink.remove(k)
                    self.offer(*moves.removals(points, best[k], self.effort.drops))
            for k in rungs:
                if k in self._to_grow and k + 1 in best:
                    self._step_up(k)
        for k in rungs:
            self.offer(*moves.transfers(points, best[k]))

    def atoms(self, k: int, count: int) -> Points:
        """The means of about `count` small cells, each as heavy as its rows. Costly rows get more cells."""
        points, rough = self.points, self._leap(self.best[1], k, max_steps=1)
        costs = points.weights * (rough.distances[0] + rough.sse / rough.sizes.sum())
        seeds = np.concatenate([rough.centers, points.rows[by_cost(costs, count, self.rng)]])
        cells = points.lloyd(seeds, _TOL, 1)
        filled = cells.sizes > 0
        return points.like(cells.centers[filled], cells.sizes[filled], 2 * k + 2)

    def _step_up(self, k: int) -> None:
        self._to_grow.discard(k)
        self.offer(
            *moves.additions(self.points, self.best[k], self.effort.splits, self.effort.rows, self.rng)
        )

    def _leap(self, solution: Solution, k: int, max_steps: int = _MOST_STEPS) -> Solution:
        """Reach a much larger K by doubling the centres again and again."""
        while (have := len(solution.centers)) < k:
            centers = moves.grown(self.points, solution, min(k - have, have), self.rng)
            # Loosely, as the next doubling moves every centre again.
            solution = self.points.lloyd(centers, 30 * _TOL, max_steps)
        return solution

    def _breathe(self, solution: Solution) -> Solution:
        """Add some centres, then drop as many, and take fewer once that stops paying (Fritzke, 2020)."""
        # A twelfth at a time is few enough that the centres added do not compete with each other.
        points, count, tol = self.points, max(2, len(solution.centers) // 12), 10 * _TOL
        while count:
            larger = points.lloyd(moves.grown(points, solution, count, self.rng), tol, _MOST_STEPS)
            trial = points.lloyd(moves.shrunk(points, larger, count), tol, _MOST_STEPS)
            if not trial.sse < solution.sse * (1 - 2 * tol):
                # A breath gains less than its added centres do, and half as many would gain half of that.
                count = count // 2 if larger.sse < solution.sse * (1 - 10 * tol) else 0
            solution = min(solution, trial, key=lambda found: found.sse)
        return solution
