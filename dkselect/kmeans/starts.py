"""Starting centres for every K and restart, from a few rows that stand for all, as `init` asks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.options import Options
from dkselect.core.stats import Moments
from dkselect.features.space import Space
from dkselect.kernels.local import Points
from dkselect.kernels.types import Floats, Ints
from dkselect.kmeans import lloyd
from dkselect.kmeans.axes import MainAxes
from dkselect.kmeans.regions import MOST_STEPS, ROUGH, spread
from dkselect.kmeans.scan import AXES, ORDER, STARTS, key_of, keys_of
from dkselect.kmeans.search import TOL, effort_for, search
from dkselect.kmeans.seeding import kmeans_plus_plus
from dkselect.passes.held import Held

# Above this K the search works region by region.
MANY_CENTERS = 64
# K centres span only K directions, and some thirty more make up for the axes being rough.
_SPARE_AXES = 32
_ROWS_PER_AXIS = 40
# For many centres. On long rows, half as many again cost less than the steps on all rows that they save.
_AXES_FOR_MANY, _LONG_ROW = 64, 256


def tol_for_many(k: int) -> float:
    """A step costs as much as half the search, and more as K grows, while gains fall by half each time."""
    return 2e-3 * max(1.0, math.sqrt(k / 1024))


@dataclass(frozen=True)
class Starter:
    """few: weighted rows. least: the smallest K asked for. warm: one more start, and a help to the search."""

    few: Held
    moments: Moments
    least: int
    space: Space
    options: Options
    warm: Floats | None

    def starts(self, ks: Sequence[int]) -> list[Floats]:
        """`n_init` sets of centres for each of `ks`, in the data's own units.

        K = 1 needs no search, and nor does a K that reaches the number of distinct rows. Beyond that number,
        only a K up to `least` is kept, with rows repeated.
        """
        if not ks:
            return []
        space, warm = self.space, self.warm
        starts = [warm] if warm is not None and len(warm) in ks else []
        if (distinct := self._distinct_rows(ks[-1])) is not None:
            exact = [k for k in ks if len(distinct) <= k <= max(len(distinct), self.least)]
            starts = [centers for centers in starts if len(centers) < len(distinct)]
            starts += [np.resize(distinct, (k, distinct.shape[1])) for k in exact]
            ks = [k for k in ks if k < len(distinct)]
        if 1 in ks:
            starts.append(space.centers_of(self.moments.mean[None].copy(), self.few.blocks[0].rows[:1]))
            ks = ks[1:]
        if self.options.init != "search":
            return [*self._seeded(ks), *starts]
        small, large = [k for k in ks if k <= MANY_CENTERS], [k for k in ks if k > MANY_CENTERS]
        found = [*(self._climbed(small) if small else ()), *(self._spread(large) if large else ())]
        return [*starts, *(space.centers_of(centers, centers + 1) for centers in found)]

    def _seeded(self, ks: Sequence[int]) -> list[Floats]:
        """Plain starts. k-means|| ends by clustering its weighted rows; the others only pick rows."""
        rows, weights, init = self._mapped(self.space.project), self._weights, self.options.init

        points = self.space.points(rows, weights)

        def seed(job: tuple[int, int]) -> Floats:
            rng, k = self._rng(*job), job[1]
            if init == "random":
                return rows[np.argsort(rng.standard_exponential(len(rows)) / weights)[:k]]
            centers = kmeans_plus_plus(rows, weights, k, rng)
            return points.lloyd(centers, TOL, MOST_STEPS).centers if init == "k-means||" else centers

        jobs = [(number, k) for number in range(self.options.n_starts) for k in ks]
        return list(map(self.space.restore, self.few.runner.here(seed, jobs, "Searching")))

    def _climbed(self, ks: Sequence[int]) -> list[Floats]:
        rows, start, axes = self._on_axes((ks[-1] + _SPARE_AXES) // 8 * 8, 2)
        points = self.space.points(rows, self._weights) if axes is None else Points(rows, self._weights)
        effort = effort_for(self.moments.n_weighted, self.options.tol or 0)
        restore, runner = self.space.restore if axes is None else axes.expand, self.few.runner
        start = start if start is not None and len(start) <= 2 * MANY_CENTERS else None
        return [
            restore(solution.centers)
            for number in runner.watching("Searching", range(self.options.n_starts))
            for solution in search(
                points, ks, effort, self._rng(number), None if number else start, runner.here
            ).values()
        ]

    def _spread(self, ks: Sequence[int]) -> list[Floats]:
        tol = max(tol_for_many(min(ks[-1], 4096)), self.options.tol or 0)
        more = tol < ROUGH and len(self.moments.mean) >= _LONG_ROW
        rows, start, axes = self._on_axes(_AXES_FOR_MANY * (2 + more) // 2, 1.25)
        spherical = self.space.spherical and axes is None

        def one_start(number: int) -> list[Floats]:
            each = self.few.runner.here
            found = spread(
                rows, self._weights, ks, spherical, self._rng(number), tol, each, None if number else start
            )
            return [
                self.space.restore(centers) if axes is None else self._means(centers, labels, axes)
                for centers, labels in found.values()
            ]

        rounds = self.few.runner.watching("Searching", range(self.options.n_starts))
        return [centers for number in rounds for centers in one_start(number)]

    def _means(self, centers: Floats, labels: Ints, axes: MainAxes) -> Floats:
        """Of the whole rows in each cluster that was found on the axes."""
        blocks, in_place = self.few.blocks, np.empty_like(labels)
        in_place[self._order] = labels
        parts = self.few.split(in_place)
        labelled = ((block.rows, block.weights, part) for block, part in zip(blocks, parts, strict=True))
        rough = axes.expand(centers)
        totals = self.space.codebook(rough).totals_by_label(labelled)
        return lloyd.means(rough, totals[:, :-2], totals[:, -1], self.space)

    def _on_axes(self, n_axes: int, least_saving: float) -> tuple[Floats, Floats | None, MainAxes | None]:
        """The rows and `warm` on their main axes, if that shortens them so many times; else just scaled."""
        axes = None
        if least_saving * n_axes <= min(len(self.moments.mean), self.few.n_rows):
            head = slice(_ROWS_PER_AXIS * n_axes)
            rng = np.random.default_rng([self.options.seed, AXES])
            axes = MainAxes.of(
                self.few.take(self._order[head]).rows, self._weights[head], self.space, n_axes, rng
            )
        reduce = self.space.project if axes is None else axes.reduce
        return self._mapped(reduce), None if self.warm is None else reduce(self.warm), axes

    def _mapped(self, step: Callable[[NDArray[Any]], Floats]) -> Floats:
        """`step` of the rows, in `_order`."""
        blocks, places = self.few.blocks, np.empty_like(self._order)
        places[self._order] = np.arange(len(places))
        mapped = np.empty((len(places), step(blocks[0].rows[:1]).shape[1]))
        parts = zip(blocks, self.few.split(places), strict=True)
        list(self.few.runner.here(lambda part: mapped.__setitem__(part[1], step(part[0].rows)), list(parts)))
        return mapped

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        """A random one, which does not depend on the blocks."""
        return np.argsort(keys_of(self.few, key_of(self.options.seed, ORDER)))

    @cached_property
    def _weights(self) -> Floats:
        weights = [
            np.ones(len(block.rows)) if block.weights is None else block.weights for block in self.few.blocks
        ]
        return np.concatenate(weights)[self._order]

    def _distinct_rows(self, most: int) -> Floats | None:
        """As centres, or None if there are more than `most`. A few rows and features mostly show that."""
        widest = np.argsort(-self.moments.scatter)[:8]
        for count, features in (2 * most + 2, widest), (8 * most, slice(None)), (None, slice(None)):
            rows = self.few.take(self._order[:count]).rows
            rows = self.space.as_centers(rows if self.space.spherical else rows[:, features])
            # Rows of one direction differ by rounding once brought to length 1. Adding 0 turns -0 into 0.
            alike = np.ascontiguousarray(rows[:, features].round(12) if self.space.spherical else rows) + 0.0
            firsts = np.unique(alike.view(f"V{alike[0].nbytes}"), return_index=True)[1]
            if len(firsts) > most:
                return None
        return rows[firsts]

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, STARTS, *purpose])
