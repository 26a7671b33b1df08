"""Near-best centres for every K, on rows that fit in memory: add a centre, drop a centre, keep the better."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.types import Each, Floats
from dkselect.kmeans import moves
from dkselect.kmeans.regions import MOST_STEPS, ROUGH, Regions
from dkselect.kmeans.seeding import by_cost

# Up to this K, every smaller K is solved on the way, at a cost that grows as K squared. Above it, centres
# come and go several at a time.
_LADDER = 32
# The rows searched know the SSE to about a thousandth, so a tenth of that says nothing about the data.
TOL = 1e-4


class Trials(NamedTuple):
    """How many starts of each kind are tried from a solution, and the most rounds down the ladder and up."""

    splits: int
    rows: int
    drops: int
    swaps: int
    shuffles: int
    rounds: int


class Effort(NamedTuple):
    """Trials on atoms are cheap, so they get every kind of start. Trials on rows mend what atoms blur.

    atoms: for each centre. With 24, a border between clusters cuts few of them.
    """

    climbs: int
    atoms: int
    on_atoms: Trials
    on_rows: Trials
    tol: float = TOL


_USUAL = Effort(2, 40, Trials(3, 2, 3, 3, 16, 3), Trials(1, 0, 1, 0, 0, 3))
# On some thousands of rows, the search knows the SSE exactly, so that every better minimum counts.
_THOROUGH = Effort(4, 24, Trials(3, 2, 4, 5, 16, 3), Trials(3, 2, 3, 2, 0, 4))
# On fewer still, the rows are their own atoms, and the search is most of a sweep's time. Under a thousand,
# a second thread would only wait for the GIL, so one climb tries more.
_BRIEF = Effort(2, 24, Trials(2, 2, 2, 2, 16, 2), Trials(1, 1, 1, 0, 0, 1))
_SINGLE = Effort(1, 24, Trials(4, 3, 4, 5, 16, 3), Trials(0, 0, 0, 0, 0, 0))
LIGHT = Effort(1, 24, Trials(2, 1, 2, 1, 16, 2), Trials(0, 0, 0, 0, 0, 0))


def effort_for(n_rows: int, tol: float) -> Effort:
    if tol >= ROUGH:
        return LIGHT._replace(tol=tol / 10)
    if n_rows >= 30_000:
        return _USUAL
    if n_rows >= 2_000:
        return _THOROUGH
    return _BRIEF if n_rows >= 1_000 else _SINGLE


def search(
    points: Points,
    ks: Sequence[int],
    effort: Effort,
    rng: Generator,
    start: Floats | None = None,
    each: Each = map,
) -> dict[int, Solution]:
    """The best solution found for each of `ks`. `start` is one more set of centres to build on.

    The climbs on atoms run side by side, and then so do the trials on the rows, for all K at once.
    """
    rungs, each = _rungs(ks, start), points.sharing(each)

    def climb(rng: Generator) -> dict[int, Solution]:
        ladder = _Ladder(_atoms(points, rungs[-1], effort.atoms, rng), effort.on_atoms, effort.tol, rng)
        ladder.climb(rungs)
        return ladder.best

    climbs = list(each(climb, rng.spawn(effort.climbs)))
    starts = {k: [best[k].centers for best in climbs] for k in rungs}
    if start is not None:
        starts[len(start)].append(start)
    ladder = _Ladder(points, effort.on_rows, effort.tol, rng)
    list(each(lambda k: ladder.offer(np.array(starts[k])), rungs[:0:-1]))
    ladder.exchange(each)
    return {k: ladder.best[k] for k in ks}


def _rungs(ks: Sequence[int], start: Floats | None) -> list[int]:
    """The K to solve. A few more than asked let the largest be reached from above as well."""
    top = max((k for k in ks if k <= _LADDER), default=-2)
    rungs = {1, *ks, *range(1, top + 3)}
    if ks[-1] - 1 in rungs:
        rungs.add(ks[-1] + 1)
    return sorted(rungs if start is None else {*rungs, len(start)})


def _atoms(points: Points, k: int, per_center: int, rng: Generator) -> Points:
    """The means of many small cells, each as heavy as its rows. Costly rows get more cells."""
    count = per_center * max(k, 16)
    # With fewer rows to an atom, making the atoms costs more than they save.
    if len(points.rows) < 3 * count:
        return points
    head = Points(points.rows[: 3 * count], points.weights[: 3 * count], points.spherical)
    rough = points.lloyd(Regions.of(head).leap(k, rng, 1.0, max_steps=1).centers, 1.0, 0)
    costs = points.weights * (rough.distances[0] + rough.sse / rough.sizes.sum())
    seeds = np.concatenate([rough.centers, points.rows[by_cost(costs, count, rng)]])
    totals = Codebook(seeds).totals(points.rows, points.weights)
    filled = totals[:, -1] > 0
    sizes = totals[filled, -1]
    return Points(seeds[filled] + totals[filled, :-2] / sizes[:, None], sizes, points.spherical)


class _Ladder:
    """The best solution so far for each K, each a source of starts for its neighbours."""

    def __init__(self, points: Points, trials: Trials, tol: float, rng: Generator) -> None:
        self.points, self.trials, self.tol, self.rng = points, trials, tol, rng
        self.best: dict[int, Solution] = {}
        # The K whose present best has not yet been tried with a centre more, and with a centre less.
        self._to_grow: set[int] = set()
        self._to_shrink: set[int] = set()
        self.offer(points.rows[:1])

    def offer(self, *batches: Floats) -> None:
        """Run Lloyd from each batch of starts, and keep what beats the best of its K."""
        for starts in batches:
            k = starts.shape[-2]
            bar = self.best[k].sse * (1 - self.tol) if k in self.best else np.inf
            solution = self.points.lloyd(starts, self.tol, MOST_STEPS, bar)
            if solution.sse < bar:
                self.best[k] = solution
            # A gain of a few tolerances is the same solution, a little better settled.
            if solution.sse < bar * (1 - 3 * self.tol):
                self._to_grow.add(k)
                self._to_shrink.add(k)

    def climb(self, rungs: list[int]) -> None:
        """Go up the rungs and down again, for as long as that improves any of them."""
        best, points, trials, rng = self.best, self.points, self.trials, self.rng
        for lower, k in pairwise(rungs):
            if k == lower + 1:
                self._step_up(lower)
            else:
                # Loosely, as the next doubling moves every centre again.
                regions = Regions([points], [best[lower]]).leap(k, rng, 30 * self.tol)
                self.offer(regions.breathe(rng, 10 * self.tol).centers)
        small = [best[k] for k in rungs if k <= _LADDER + 2]
        self.offer(*moves.regroupings(small, trials.shuffles, rng))
        for k in rungs[1:]:
            self._vary(k, rng)
        for _ in range(trials.rounds):
            for k in reversed(rungs):
                if k in self._to_shrink and k - 1 in best and k > 2:
                    self._to_shrink.remove(k)
                    self.offer(moves.removals(points, best[k], trials.drops))
            for k in rungs:
                if k in self._to_grow and k + 1 in best:
                    self._step_up(k)
        for k in rungs:
            self.offer(*moves.transfers(points, best[k]))

    def exchange(self, each: Each) -> None:
        """In each round, every K tries the starts that its neighbours' new solutions suggest."""
        for _ in range(self.trials.rounds):
            below, above = (
                {k + step: self.best[k] for k in fresh}
                for step, fresh in ((1, self._to_grow), (-1, self._to_shrink))
            )
            self._to_grow, self._to_shrink = set(), set()
            rungs = sorted(self.best.keys() & {*below, *above} - {1}, reverse=True)
            list(
                each(
                    partial(self._improve, below, above),
                    list(zip(rungs, self.rng.spawn(len(rungs)), strict=True)),
                )
            )

    def _improve(
        self, below: Mapping[int, Solution], above: Mapping[int, Solution], job: tuple[int, Generator]
    ) -> None:
        (k, rng), points, trials = job, self.points, self.trials
        if k in below:
            self.offer(moves.additions(points, below[k], trials.splits, trials.rows, rng))
        if k in above:
            self.offer(moves.removals(points, above[k], trials.drops))
        self._vary(k, rng)

    def _step_up(self, k: int) -> None:
        self._to_grow.discard(k)
        self.offer(moves.additions(self.points, self.best[k], self.trials.splits, self.trials.rows, self.rng))

    def _vary(self, k: int, rng: Generator) -> None:
        if self.trials.swaps:
            self.offer(moves.swaps(self.points, self.best[k], self.trials.swaps, rng))
        self.offer(*moves.transfers(self.points, self.best[k]))
