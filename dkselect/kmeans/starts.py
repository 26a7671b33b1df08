"""Starting centres for every K and restart, from the summary, as `init` asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.core.stats import Moments, leading_subspace
from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.kmeans.search import climb, refine
from dkselect.kmeans.seeding import kmeans_plus_plus
from dkselect.kmeans.summary import Summary
from dkselect.passes.runner import Runner

# From this many rows on, the passes outweigh the search. One start is then the better, K by K, of two
# thorough climbs that run side by side.
_MANY_ROWS = 50_000
# Random streams, numbered on from those of the summary.
_STARTS, _AXES = 3, 4


def choose_starts(
    summary: Summary,
    moments: Moments,
    least: int,
    space: Space,
    options: Options,
    runner: Runner,
    warm: Floats | None,
    ks: Sequence[int],
) -> list[Floats]:
    """`n_init` sets of centres for each of `ks`, in the data's own units.

    K = 1 needs no search, and nor does a K that reaches the number of distinct rows. Beyond that number,
    only a K up to `least` is kept, with rows repeated. `warm` is one more start, and helps the search.
    """
    if not ks:
        return []
    starts = [warm] if warm is not None and len(warm) in ks else []
    distinct = _distinct_rows(summary, space, ks[-1])
    if distinct is not None:
        exact = [k for k in ks if len(distinct) <= k <= max(len(distinct), least)]
        starts = [centers for centers in starts if len(centers) < len(distinct)]
        starts += [np.resize(distinct, (k, distinct.shape[1])) for k in exact]
        ks = [k for k in ks if k < len(distinct)]
    if 1 in ks:
        starts.append(space.centers_of(moments.mean[None].copy(), summary.rows[:1]))
        ks = ks[1:]
    if not ks:
        return starts

    task_bytes = 4 * summary.rows.size * 8
    if options.init != "search":
        seed = partial(_seed, summary, ks, space, options.init, options.seed)
        found = runner.reduce("Searching", Parts(options.n_starts, seed), task_bytes)
        return [*map(space.restore, found), *starts]

    rows, start = space.project(summary.rows), None if warm is None else space.project(warm)
    axes = _MainAxes.of(rows, summary.weights, ks[-1], options.seed)
    if axes is not None:
        rows, start = axes.reduce(rows), None if start is None else axes.reduce(start)
    searched = space if axes is None else Space.plain(rows.shape[1])
    thorough = moments.n_weighted >= _MANY_ROWS
    search = partial(_search, rows, summary.weights, ks, searched, start, thorough, options.seed)
    per_start = 2 if thorough else 1
    climbs = runner.collect("Searching", Parts(per_start * options.n_starts, search), task_bytes)
    for first in range(0, len(climbs), per_start):
        for rivals in zip(*climbs[first : first + per_start], strict=True):
            centers = min(rivals, key=lambda rival: rival[0])[1]
            starts.append(space.restore(centers if axes is None else axes.expand(centers)))
    return [space.as_centers(centers) for centers in starts]


@dataclass(frozen=True)
class _MainAxes:
    """The few directions in which long rows vary most. K centres span only K, so little is lost.

    mean: (n_features,). basis: (n_features, n_axes), orthonormal.
    """

    mean: Floats
    basis: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats, k: int, seed: int) -> Self | None:
        """By subspace iteration; None if that would not halve the rows' length."""
        # Some thirty axes more than centres make up for the axes being rough. Kernels take them in eights.
        n_axes = (k + 32) // 8 * 8
        if 2 * n_axes > min(rows.shape):
            return None
        mean = weights @ rows / weights.sum()
        spread = rows - mean
        spread *= np.sqrt(weights)[:, None]
        return cls(mean, leading_subspace(spread, n_axes, np.random.default_rng([seed, _AXES])))

    def reduce(self, points: Floats) -> Floats:
        return (points - self.mean) @ self.basis

    def expand(self, points: Floats) -> Floats:
        return points @ self.basis.T + self.mean


def _distinct_rows(summary: Summary, space: Space, most: int) -> Floats | None:
    """The summary's distinct rows as centres, or None if there are more than `most`."""
    for count in (2 * most + 2, len(summary.rows)):
        rows = space.as_centers(summary.rows[:count])
        # Rows of one direction differ by rounding once brought to length 1. Adding 0 turns -0 into 0.
        alike = (rows.round(12) if space.spherical else rows) + 0.0
        firsts = np.unique(alike.view(f"V{alike[0].nbytes}"), return_index=True)[1]
        if len(firsts) > most:
            return None
    return rows[firsts]


def _search(
    rows: Floats,
    weights: Floats,
    ks: Sequence[int],
    space: Space,
    start: Floats | None,
    thorough: bool,
    seed: int,
    number: int,
) -> list[tuple[float, Floats]]:
    rng = np.random.default_rng([seed, _STARTS, number])
    solutions = climb(rows, weights, ks, rng, space, None if number else start, thorough)
    return [(solutions[k].sse, solutions[k].centers) for k in ks]


def _seed(
    summary: Summary, ks: Sequence[int], space: Space, init: str, seed: int, number: int
) -> list[Floats]:
    """One plain start for each K. k-means|| ends by clustering its weighted rows; others only pick rows."""
    rows, weights = space.project(summary.rows), summary.weights
    starts = []
    for k in ks:
        rng = np.random.default_rng([seed, _STARTS, number, k])
        if init == "random":
            starts.append(rows[np.argsort(rng.standard_exponential(len(rows)) / weights)[:k]])
            continue
        centers = kmeans_plus_plus(rows, weights, k, rng)
        starts.append(refine(rows, weights, centers, space).centers if init == "k-means||" else centers)
    return starts
