"""The kernels of the search, for weighted rows that fit in memory: Lloyd to convergence."""

import math
import threading
from typing import NamedTuple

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
    """Fill in the arrays of `best`, and return its SSE. Later runs use the spare `ranks` and `distances`.

    A run is Lloyd's algorithm between two full passes. In between, a row is looked at only when its two
    nearest centres have drifted by more than the margin between them. A third centre can slip by unseen; if
    the last pass shows that this mattered, the run goes on.
    """
    # numba compiles `visit` once more for each function above it, so both of its calls are here.
    lowest, centers, every_row = math.inf, book.centers, bounds.chosen[:0]
    for start in range(len(starts)):
        _copy(starts[start], centers, starts.shape[2])
        found, lengths = (ranks, distances) if lowest < math.inf else (best.ranks, best.distances)
        steps, sse = 0, 0.0
        while sse <= bar:
            for c in range(len(totals)):
                for j in range(0, totals.shape[1], SPAN):
                    store(totals, c, j, splat(0.0))
            pack(centers, book.slots, book.panels)
            visit(rows, every_row, book, scratch, totals, found, lengths)
            sse, weight, gain = _measured(centers, totals, spherical)
            if steps >= max_steps or not gain > (tol * sse if steps else 0.0):
                break
            for i in range(len(values)):
                bounds.margins[i] = math.sqrt(lengths[1, i]) - math.sqrt(lengths[0, i])
            gain = 0.0
            while True:
                gain += _move(centers, totals, bounds.drifts, spherical, weight * 1e-13)
                sse, steps = sse - gain, steps + 1
                if steps >= max_steps or not gain > tol * sse or sse - _PATIENCE * gain > bar:
                    break
                chosen = bounds.chosen[: _unsure(bounds, found)]
                if not len(chosen):
                    break
                pack(centers, book.slots, book.panels)
                visit(rows, chosen, book, scratch, totals[:0], bounds.ranks, bounds.distances)
                gain = _reassign(chosen, bounds, found, values, rows.weights, centers, totals)
        if sse < bar:
            _copy(centers, best.centers, starts.shape[2])
            for c in range(len(centers)):
                best.sizes[c] = totals[c, totals.shape[1] - SPAN]
            for rank in range(2 if lowest < math.inf else 0):
                for i in range(len(values)):
                    best.ranks[rank, i], best.distances[rank, i] = ranks[rank, i], distances[rank, i]
            lowest, bar = sse, sse * (1 - tol)
    return lowest


@routine
def _copy(source: Floats, target: Floats, n_features: int) -> None:
    for c in range(len(source)):
        for j in range(n_features):
            target[c, j] = source[c, j]


@routine
def _measured(centers: Floats, totals: Floats, spherical: bool) -> tuple[float, float, float]:
    """The SSE, the rows' weight, and what the next step would gain."""
    width, sse, weight, gain = centers.shape[1], 0.0, 0.0, 0.0
    for c in range(len(centers)):
        size = totals[c, width + SPAN]
        sse, weight = sse + total(load(totals, c, width)), weight + size
        # On the sphere, the part of a step along the centre itself is undone.
        squares = outward = splat(0.0)
        for j in range(0, width, SPAN):
            offsets = load(totals, c, j)
            squares, outward = squares + offsets * offsets, outward + offsets * load(centers, c, j)
        if size > 0:
            gain += (total(squares) - (total(outward) * total(outward) if spherical else 0.0)) / size
    return sse, weight, gain


@routine
def _unsure(bounds: _Bounds, ranks: Ints) -> int:
    """List the rows whose margins the last step has used up, and return their number."""
    count = 0
    for i in range(len(bounds.margins)):
        bounds.margins[i] -= bounds.drifts[np.uint32(ranks[0, i])] + bounds.drifts[np.uint32(ranks[1, i])]
        bounds.chosen[np.uint64(count)] = i
        count += bounds.margins[i] < 0
    return count


@routine
def _reassign(
    chosen: Ints, bounds: _Bounds, ranks: Ints, rows: Floats, weights: Floats, centers: Floats, totals: Floats
) -> float:
    """Take over what was found for the `chosen` rows, and return the fall in SSE."""
    gain = 0.0
    for n in range(len(chosen)):
        i = np.int64(np.uint32(chosen[n]))
        old, new = np.int64(ranks[0, i]), np.int64(bounds.ranks[0, n])
        if old != new:
            gain += weights[i] * (distance(rows, i, centers, old) - bounds.distances[0, n])
            add(totals, rows, i, centers, old, -weights[i])
            add(totals, rows, i, centers, new, weights[i])
        ranks[0, i], ranks[1, i] = new, bounds.ranks[1, n]
        bounds.margins[i] = math.sqrt(bounds.distances[1, n]) - math.sqrt(bounds.distances[0, n])
    return gain
