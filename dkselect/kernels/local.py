"""The kernels of the search, for weighted rows that fit in memory: Lloyd to convergence."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from dkselect.kernels.bisection import bisect_clusters
from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.nearest import Book, Scratch, new_scratch, visit
from dkselect.kernels.screen import frame, new_panels, pack
from dkselect.kernels.sums import EXTRA, add, distance, teams_of
from dkselect.kernels.tiles import Rows, aligned, as_rows, padded
from dkselect.kernels.types import Each, Floats, Ints
from dkselect.kernels.vectors import SPAN, load, splat, store, total

# A run is given up if this many more steps like its last would not take it under the bar. Gains shrink from
# step to step, so a run that falls short by that much seldom gets there.
_PATIENCE = 30
# Rows times features, counting sixteen more, that take the kernel longer than a thread takes to wake.
_WORTH_A_THREAD = 12_000


class Solution(NamedTuple):
    """Centres, measured on the rows they were fitted to.

    centers: (K, n_features). sizes: (K,) total weights.
    ranks, distances: (2, n) each row's nearest and next nearest centre, and their squared distances.
    """

    centers: Floats
    sse: float
    sizes: Floats
    ranks: Ints
    distances: Floats

    @property
    def labels(self) -> Ints:
        return self.ranks[0]


class _Bounds(NamedTuple):
    """Per row, the margin by which its centre leads; the rows to look at again, and what was found."""

    margins: Floats
    drifts: Floats
    chosen: Ints
    ranks: Ints
    distances: Floats


class _Room(threading.local):
    """What one thread needs to fit up to `most` centres."""

    most = 0

    def make(self, most: int, rows: Floats, n_features: int, shift: Floats, unit: float) -> None:
        self.most, (n_rows, width) = most, rows.shape
        self.centers, self.totals = aligned(most, width), aligned(most, width + EXTRA)
        self.slots, self.panels = np.arange(most, dtype=np.int32), new_panels(most, n_features, shift, unit)
        self.scratch, self.spare = new_scratch(most, width, teams_of([most])), _ranking(n_rows)
        self.bounds = _Bounds(np.empty(n_rows), np.empty(most), np.empty(n_rows, np.int32), *_ranking(n_rows))


class Points:
    """(n, n_features) finite, scaled rows, to which any number of threads may fit centres.

    If `n_features` is given, `rows` are as `padded` makes them, and are not copied.
    """

    def __init__(
        self, rows: Floats, weights: Floats | None, spherical: bool = False, n_features: int = 0
    ) -> None:
        n_rows, self.n_features = len(rows), n_features or rows.shape[1]
        self.weights = np.ones(n_rows) if weights is None else np.array(weights, np.float64)
        self.spherical = bool(spherical)
        self._padded = rows if n_features else padded(rows)
        self.rows = self._padded[:, : self.n_features]
        self._rows = as_rows(self._padded, self.weights, np.ones((1, self._padded.shape[1])), False)
        self._frame, self._room = frame(self._padded), _Room()

    def lloyd(self, starts: Floats, tol: float, max_steps: int, bar: float = math.inf) -> Solution:
        """Step until a step gains less than `tol` of the SSE. An empty cluster stays put.

        `starts` is (K, n_features), or several such, of which the best counts. A run with no sign of getting
        under `bar` is given up. If all are, the SSE is infinite, and the rest void.
        """
        starts = np.array(starts, np.float64, order="C", ndmin=3)
        if self.spherical:
            starts /= np.maximum(np.linalg.norm(starts, axis=2, keepdims=True), 1e-300)
        k = starts.shape[1]
        room = self._room_for(k)
        book = Book(room.centers[:k], np.array([0, k], np.int32), room.slots, room.panels.first(k))
        best = Solution(np.empty(starts.shape[1:]), 0.0, np.empty(k), *_ranking(len(self.rows)))
        work = self._rows, self._padded, book, room.scratch, room.bounds, room.totals[:k]
        sse = _best_of(starts, best, *room.spare, *work, self.spherical, tol, max_steps, bar)
        return Solution(best.centers, sse, *best[2:])

    def bisect(self, solution: Solution, key: int) -> tuple[Floats, Floats]:
        """Split every cluster by 2-means: the (2, K, n_features) new centres and the (K,) falls in SSE.

        Each takes the better of two first cuts, both aimed at one of its rows, which `key` draws by cost. A
        cut through the centre finds the main axis, where in high dimensions a centre on the row would stay
        alone. A cut halfway to the row peels off the few far rows that the first would miss.
        """
        k = len(solution.centers)
        centers = self._room_for(k).centers[:k]
        centers[:, : self.n_features] = solution.centers
        halves, gains = aligned(5 * k, centers.shape[1] + SPAN), np.zeros(k)
        clusters = solution.labels, solution.distances[0], centers, solution.sizes
        bisect_clusters(self._padded, self.weights, *clusters, np.uint64(key), halves, gains)
        return halves[3 * k :, : self.n_features].reshape(2, k, -1), gains

    def sharing(self, each: Each) -> Each:
        """`each`; or `map`, if fits to these rows are so brief that threads would only queue for the GIL."""
        return each if len(self.rows) * (self.n_features + 16) >= _WORTH_A_THREAD else map

    def _room_for(self, k: int) -> _Room:
        if k > self._room.most:
            self._room.make(max(32, 2 * k), self._padded, self.n_features, *self._frame)
        return self._room


def _ranking(n_rows: int) -> tuple[Ints, Floats]:
    return np.empty((2, n_rows), np.int32), np.empty((2, n_rows))


@routine
def _move(centers: Floats, totals: Floats, drifts: Floats, spherical: bool, least: float) -> float:
    """Move each centre to its cluster's mean, and return the fall in SSE.

    Clusters lighter than `least` hold only the rounding left by rows that came and went.
    """
    width, gain = centers.shape[1], 0.0
    for c in range(len(centers)):
        size, drifts[c] = totals[c, width + SPAN], 0.0
        if size <= least:
            continue
        shrink = 1.0
        if spherical:
            squares = splat(0.0)
            for j in range(0, width, SPAN):
                mean = load(centers, c, j) + load(totals, c, j) * (1 / size)
                squares = squares + mean * mean
            if total(squares) == 0:
                continue
            shrink = 1 / math.sqrt(total(squares))
        squares = gains = splat(0.0)
        for j in range(0, width, SPAN):
            center, offsets = load(centers, c, j), load(totals, c, j)
            step = (center + offsets * (1 / size)) * shrink - center
            store(centers, c, j, center + step)
            store(totals, c, j, offsets - step * size)
            squares, gains = squares + step * step, gains + step * (offsets * 2.0 - step * size)
        drifts[c] = math.sqrt(total(squares))
        gain += total(gains)
    return gain


@kernel
def _best_of(
    starts: Floats,
    best: Solution,
    ranks: Ints,
    distances: Floats,
    rows: Rows,
    values: Floats,
    book: Book,
    scratch: Scratch,
    bounds: _Bounds,
    totals: Floats,
    spherical: bool,
    tol: float,
    max_steps: int,
    bar: float,
) -> float:
    """Fill in the arrays of `best`, and return its SSE. Later runs use the spare `ranks` and `distances`."""
    lowest, (_, k, n_features) = math.inf, starts.shape
    for start in range(len(starts)):
        for c in range(k):
            for j in range(n_features):
                book.centers[c, j] = starts[start, c, j]
        spare = lowest < math.inf
        found = (ranks, distances) if spare else (best.ranks, best.distances)
        sse = _descend(
            rows, values, book, scratch, bounds, totals, found[0], found[1], spherical, tol, max_steps, bar
        )
        if sse < bar:
            lowest, bar = sse, sse * (1 - tol)
            for c in range(k):
                best.sizes[c] = totals[c, totals.shape[1] - SPAN]
                for j in range(n_features):
                    best.centers[c, j] = book.centers[c, j]
            for rank in range(2 * spare):
                for i in range(len(values)):
                    best.ranks[rank, i], best.distances[rank, i] = ranks[rank, i], distances[rank, i]
    return lowest


@routine
def _descend(
    rows: Rows,
    values: Floats,
    book: Book,
    scratch: Scratch,
    bounds: _Bounds,
    totals: Floats,
    ranks: Ints,
    distances: Floats,
    spherical: bool,
    tol: float,
    max_steps: int,
    bar: float,
) -> float:
    """Lloyd's algorithm between two full passes, which move `book.centers` and return their SSE.

    In between, a row is looked at only when its two nearest centres have drifted by more than the margin
    between them. A third centre can slip by unseen; if the last pass shows that this mattered, it goes on.
    """
    centers, width, margins, drifts = book.centers, values.shape[1], bounds.margins, bounds.drifts
    steps = 0
    i: Any
    while True:
        for c in range(len(centers)):
            for j in range(0, width + EXTRA, SPAN):
                store(totals, c, j, splat(0.0))
        pack(centers, book.slots, book.panels)
        visit(rows, bounds.chosen[:0], book, scratch, totals, ranks, distances)
        sse = weight = next_gain = 0.0
        for c in range(len(centers)):
            sse += total(load(totals, c, width))
            size = totals[c, width + SPAN]
            weight += size
            # On the sphere, the part of a step along the centre itself is undone.
            squares = outward = splat(0.0)
            for j in range(0, width, SPAN):
                offsets = load(totals, c, j)
                squares, outward = squares + offsets * offsets, outward + offsets * load(centers, c, j)
            if size > 0:
                next_gain += (total(squares) - (total(outward) ** 2 if spherical else 0.0)) / size
        if steps >= max_steps or not next_gain > (tol * sse if steps else 0.0):
            return sse

        for i in range(len(values)):
            margins[i] = math.sqrt(distances[1, i]) - math.sqrt(distances[0, i])
        moved = 0.0
        while True:
            gain, moved = moved + _move(centers, totals, drifts, spherical, weight * 1e-13), 0.0
            sse -= gain
            steps += 1
            if sse - _PATIENCE * gain > bar:
                return math.inf
            if steps >= max_steps or not gain > tol * sse:
                break
            n_chosen = 0
            for i in range(len(values)):
                margins[i] -= drifts[np.uint32(ranks[0, i])] + drifts[np.uint32(ranks[1, i])]
                bounds.chosen[np.uint64(n_chosen)] = i
                n_chosen += margins[i] < 0
            if n_chosen == 0:
                break
            pack(centers, book.slots, book.panels)
            visit(rows, bounds.chosen[:n_chosen], book, scratch, totals[:0], bounds.ranks, bounds.distances)
            for n in range(n_chosen):
                i = np.int64(bounds.chosen[n])
                if bounds.ranks[0, n] != ranks[0, i]:
                    was = distance(values, i, centers, np.int64(ranks[0, i]))
                    moved += rows.weights[i] * (was - bounds.distances[0, n])
                    add(totals, values, i, centers, ranks[0, i], -rows.weights[i])
                    add(totals, values, i, centers, bounds.ranks[0, n], rows.weights[i])
                ranks[0, i], ranks[1, i] = bounds.ranks[0, n], bounds.ranks[1, n]
                margins[i] = math.sqrt(bounds.distances[1, n]) - math.sqrt(bounds.distances[0, n])
        if sse > bar:
            return math.inf
