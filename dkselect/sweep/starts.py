"""The models that are to meet all the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dkselect.core.options import Options
from dkselect.core.stats import Moments
from dkselect.criteria.study import Study
from dkselect.criteria.widening import widen
from dkselect.features.space import Space
from dkselect.kernels.types import Each, Floats
from dkselect.kmeans import lloyd, summary
from dkselect.kmeans.lloyd import Fit, Pace
from dkselect.kmeans.regions import MOST_STEPS
from dkselect.kmeans.scan import Scan, sample_size, summary_size
from dkselect.kmeans.starts import MANY_CENTERS, Starter, tol_for_many
from dkselect.passes.dataset import Dataset
from dkselect.passes.held import Held
from dkselect.sweep.request import Request

# The default `tol`: for plain and given starts; and for the search's, whose steps in memory are cheap.
_PLAIN_TOL, _HELD_TOL = 1e-4, 5e-5
# Centres that have converged on a full summary gain up to 3e-4 from a step on all rows, which is not worth a
# read. Those from a smaller one take that step, and further ones must earn more.
_FIRST_READ_TOL, _READ_TOL = 4e-4, 1e-3
# Candidates times features that k-means|| may spend on each row of a summary, unless that leaves under 80.
_CANDIDATE_VALUES = 2**13


@dataclass(frozen=True)
class Starts:
    """probes: if the range is open, the centres of the quick fits that decided how far it goes."""

    fits: list[Fit]
    probes: list[Floats] | None = None


@dataclass(frozen=True)
class Search:
    """What one run searches for, and on.

    ks: the K to fit. most: how far an open range may go. once: does some work, unless a checkpoint has it.
    """

    request: Request
    ks: Sequence[int]
    most: int
    data: Dataset
    scan: Scan
    space: Space
    study: Callable[[], Study]
    once: Callable[[str, Callable[[], Any]], Any]

    @cached_property
    def all_rows(self) -> Dataset | Held:
        """The data, which is not read again if the summary has all of it."""
        return self._uniform if self.scan.is_whole else self.data

    @property
    def pace(self) -> Pace:
        """Of the steps on all rows."""
        options = self.request.options
        if self.scan.is_whole or not self._searches:
            return self._pace_in_memory._replace(max_iter=options.max_iter)
        tol = self._pace_in_memory.tol
        first, later = (max(tol, _FIRST_READ_TOL), max(tol, _READ_TOL)) if options.tol is None else (tol, tol)
        return Pace(first, later, options.max_iter, hastened=True)

    def on_uniform_summary(self) -> Starts | None:
        """None if that summary does not stand for the data."""
        held, scan, space = self._uniform, self.scan, self.space
        if self.request.only_start is not None:
            return Starts([Fit.start(space.prepare(self.request.only_start))])
        if scan.is_whole:
            return self._starts(held)
        if not self._searches or summary.has_long_tails(held, scan, space, self._n_candidates, self._seed):
            return None
        starts = self._starts(held)
        measured = lloyd.advance(starts.fits, self.data, space, self.pace)
        finest = max(range(len(measured)), key=lambda index: measured[index].k)
        if summary.missed_rows(held, scan, space, starts.fits[finest].centers, measured[finest].cluster_sse):
            return None
        return Starts(measured, starts.probes)

    def on_weighted_summary(self) -> Starts:
        k, n_features = self.ks[-1], len(self.space.factor)
        size = (
            summary_size(k, n_features, self.data.source.n_rows)
            if self._searches
            else sample_size(k, n_features)
        )
        draw = partial(summary.summarise, self.data, self.scan, self.space, k + min(k, 16), size, self._seed)
        return self._starts(Held([self.once("summary", draw)], self.data.runner), "weighted centres")

    def _starts(self, held: Held, name: str = "centres") -> Starts:
        request, space = self.request, self.space
        few, size = held, sample_size(self.ks[-1], len(space.factor))
        if held.n_rows > 2 * size:
            drawn = summary.summarise(held, self.scan, space, self._n_candidates, size, self._seed)
            few = Held([drawn], held.runner)
        warm = None if request.start is None else space.prepare(request.start)
        starter = Starter(few, self.scan.moments, request.ks[0], space, request.options, warm)

        def converged(starts: Sequence[Floats]) -> list[Fit]:
            fits = list(map(Fit.start, starts))
            if self.scan.is_whole:
                return lloyd.converge(fits, held, space, self.pace) if request.open else fits
            # The mean is exact already, and an earlier model has seen more than the summary.
            loose = [
                fit
                for fit in fits
                if self._searches
                and fit.k > 1
                and not np.array_equal(fit.centers, [] if warm is None else warm)
            ]
            pace = self._pace_in_memory._replace(stage="Converging, step")
            moved = dict(zip(map(id, loose), lloyd.converge(loose, held, space, pace), strict=True))
            return [Fit.start(moved.get(id(fit), fit).centers) for fit in fits]

        fits = converged(self.once(name, partial(starter.starts, self.ks)))
        if not request.open:
            return Starts(fits)
        further, probes = _widened([fit.centers for fit in fits], starter.starts, self.study(), self.most)
        return Starts([*fits, *converged(further)], probes)

    @property
    def _pace_in_memory(self) -> Pace:
        k = self.ks[-1]
        tol = (tol_for_many(k) if k > MANY_CENTERS else _HELD_TOL) if self._searches else _PLAIN_TOL
        tol = tol if self.request.options.tol is None else self.request.options.tol
        return Pace(tol, tol, MOST_STEPS, hastened=self._searches)

    @cached_property
    def _uniform(self) -> Held:
        return Held(self.scan.summary, self.data.runner)

    @property
    def _searches(self) -> bool:
        return self.request.options.init == "search" and self.request.only_start is None

    @property
    def _n_candidates(self) -> int:
        k = self.ks[-1]
        return min(k + min(k, 16), max(80, _CANDIDATE_VALUES // len(self.space.factor)))

    @property
    def _seed(self) -> int:
        return self.request.options.seed


def study_of(scan: Scan, space: Space, options: Options, each: Each) -> Study:
    sample, moments = scan.sample, scan.moments
    weights = sample.weights if is_weighted(moments, options) else None
    return Study(space.project(sample.rows), weights, moments.n_weighted, space, options.seed, each)


def is_weighted(moments: Moments, options: Options) -> bool:
    """A converted store may bring weights of its own."""
    return options.weights is not None or moments.weight != moments.n_valid


def _widened(
    first: list[Floats], search: Callable[[list[int]], list[Floats]], study: Study, most: int
) -> tuple[list[Floats], list[Floats]]:
    """The starts that `search` finds for whichever further K the sample calls for; and the quick fits."""
    found = list(first)

    def one_for_each(ks: Sequence[int]) -> list[Floats]:
        """In the scaled space. Of several starts, the first stands for all."""
        found.extend(search([k for k in ks if k not in map(len, found)]))
        by_k = {len(centers): centers for centers in reversed(found)}
        return [study.space.scale(by_k[k]) for k in ks if k in by_k]

    further, probes = widen(study, one_for_each(sorted(set(map(len, first)))), most, one_for_each)
    wanted = set(map(len, further))
    return [centers for centers in found[len(first) :] if len(centers) in wanted], probes
